# Plain fine-tuning with the encoder and training budget of multihead-snli.yaml.
output_dir: runs/baseline-multihead-snli
encoder: google/electra-small-discriminator
method: {name: baseline}
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # To score the challenge sets too, download them as docs/data.md shows, and uncomment these lines:
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
    # hans: data/heuristics_evaluation_set.txt
train:
  epochs: 5
  batch_size: 32
  accumulate: 2
  lr: 2.0e-5
  warmup_steps: 1000
  weight_decay: 0.01
  clip: 1.0
  eval_every: 1000
