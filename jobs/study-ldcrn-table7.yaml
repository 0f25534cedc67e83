# The LDCRN paper's Table 7: ablations on SNLI.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-ldcrn-table7
encoder: google-bert/bert-base-uncased
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
train: {epochs: 3, patience: 5, batch_size: 64, lr: 3.0e-5, warmup_steps: 1000, weight_decay: 0.05}
study:
  seeds: [0, 1, 2]
  columns:
    - test
    - test.labels.entailment.recall
    - test.labels.neutral.recall
    - test.labels.contradiction.recall
    - test.hard
    - hard
    - hard.labels.entailment.recall
    - hard.labels.neutral.recall
    - hard.labels.contradiction.recall
  variants:
    baseline: {}
    con: {method.name: ldcrn, debias.rule: void}
    sum: {method: {name: ldcrn, fusion: sum}, debias.rule: void}
    no-fusion: {method: {name: ldcrn, fusion: none}}
    no-label-vectors: {method: {name: ldcrn, label_vectors: none}, debias.rule: void}
    no-hypothesis-loss: {method: {name: ldcrn, hypothesis_loss: false}, debias.rule: void}
    no-pair-loss: {method: {name: ldcrn, pair_loss: false}, debias.rule: void}
