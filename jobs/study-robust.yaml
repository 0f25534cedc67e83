# Compare robust-snli.yaml with a plain model that trains for the same number of steps.
# 1,658 steps are one epoch of 96,409 rows and their twins.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-robust
encoder: cross-encoder/ms-marco-MiniLM-L6-v2
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
    # hans: data/heuristics_evaluation_set.txt
train: {max_steps: 1658, batch_size: 64, lr: 1.0e-4, warmup_steps: 200, weight_decay: 0.01, dropout: 0, eval_every: 10000}
study:
  seeds: [0, 1, 2]
  columns: [test, hard, rprh, hans, hans.labels.entailment.recall, hans.labels.non-entailment.recall]
  variants:
    baseline: {}
    robust: {data.augment.word_order: 0.1, debias: {rule: expert, budget: 0.005}}
