# The LDCRN paper's sweep of lambda on SNLI (its Figure 4).
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-ldcrn-lambda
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
    - test.hard
  variants:
    baseline: {}
    lambda-0.1: {method: {name: ldcrn, lambda: 0.1}, debias.rule: void}
    lambda-0.2: {method: {name: ldcrn, lambda: 0.2}, debias.rule: void}
    lambda-0.3: {method: {name: ldcrn, lambda: 0.3}, debias.rule: void}
    lambda-0.4: {method: {name: ldcrn, lambda: 0.4}, debias.rule: void}
    lambda-0.5: {method: {name: ldcrn, lambda: 0.5}, debias.rule: void}
    lambda-0.6: {method: {name: ldcrn, lambda: 0.6}, debias.rule: void}
    lambda-0.7: {method: {name: ldcrn, lambda: 0.7}, debias.rule: void}
    lambda-0.8: {method: {name: ldcrn, lambda: 0.8}, debias.rule: void}
    lambda-0.9: {method: {name: ldcrn, lambda: 0.9}, debias.rule: void}
