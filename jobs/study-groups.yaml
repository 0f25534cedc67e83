# Compare group_dro and jtt, with the settings of reference-snli.yaml.
# A group is a label, with or without high overlap.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-groups
encoder: google/bert_uncased_L-2_H-128_A-2
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
train: {epochs: 2, batch_size: 64, lr: 3.0e-4, warmup_steps: 200, weight_decay: 0.01, eval_every: 10000}
study:
  seeds: [0]
  columns: [test, test.artifacts.overlap.worst_group, test.artifacts.negation.worst_group]
  variants:
    baseline: {}
    group-dro: {method: {name: group_dro, group_by: overlap}}
    jtt: {method.name: jtt}
