# Compare LDCRN, the multi-head model and the debiasing rules, with the settings of reference-snli.yaml.
# Variants that differ only in `debias` share their training.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-reference
encoder: google/bert_uncased_L-2_H-128_A-2
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
    # hans: data/heuristics_evaluation_set.txt
train: {epochs: 2, batch_size: 64, lr: 3.0e-4, warmup_steps: 200, weight_decay: 0.01, eval_every: 1000}
study:
  seeds: [0, 1, 2]
  variants:
    baseline: {}
    baseline-expert: {debias.rule: expert}
    ldcrn: {method.name: ldcrn}
    ldcrn-void: {method.name: ldcrn, debias.rule: void}
    ldcrn-branch: {method.name: ldcrn, debias.rule: branch}
    ldcrn-pair: {method.name: ldcrn, debias.rule: pair}
    multihead: {method.name: multihead}
