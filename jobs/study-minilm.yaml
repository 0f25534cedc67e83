# Compare LDCRN, the multi-head model and conf_reg on one seed, with the encoder of study-robust.yaml and half its steps.
# conf_reg first trains a baseline as its teacher. To reuse a baseline that you have, set its method.teacher to that run.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-minilm
encoder: cross-encoder/ms-marco-MiniLM-L6-v2
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
    # hans: data/heuristics_evaluation_set.txt
train: {max_steps: 829, batch_size: 64, lr: 1.0e-4, warmup_steps: 100, weight_decay: 0.01, dropout: 0, eval_every: 10000}
study:
  seeds: [0]
  variants:
    baseline: {}
    ldcrn: {method.name: ldcrn}
    multihead: {method.name: multihead}
    conf-reg: {method.name: conf_reg}
