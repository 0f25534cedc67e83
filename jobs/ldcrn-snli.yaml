# LDCRN on SNLI, with its paper's settings. The paper also uses FacebookAI/roberta-base.
output_dir: runs/ldcrn-snli
encoder: google-bert/bert-base-uncased
method: {name: ldcrn, lambda: 0.5, top_k: 50, fusion: con}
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
  epochs: 3  # The paper does not give the number of epochs or the patience.
  patience: 5
  batch_size: 64
  lr: 3.0e-5
  warmup_steps: 1000
  weight_decay: 0.05
