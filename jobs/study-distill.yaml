# Compare distill-snli.yaml with a plain model that trains for the same number of steps.
# 6,026 steps are two epochs of 96,409 rows and the same number of derived rows.
# Train the teacher first: nli-dist train jobs/robust-snli.yaml output_dir=runs/robust
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-distill
encoder: google/bert_uncased_L-2_H-128_A-2
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
    # hans: data/heuristics_evaluation_set.txt
train: {max_steps: 6026, batch_size: 64, lr: 6.0e-4, warmup_steps: 200, weight_decay: 0.01, dropout: 0, eval_every: 10000}
study:
  seeds: [0, 1, 2]
  variants:
    baseline: {}
    student:
      method: {name: distill, teacher: runs/robust, weight: 1.0, temperature: 2}
      data.augment.near_premise: 1.0
      debias: {rule: expert, budget: 0.015}
