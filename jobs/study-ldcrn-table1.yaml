# The LDCRN paper's Table 1: a model trained on pairs, with one text hidden. Override `data` for MultiNLI.
output_dir: runs/study-ldcrn-table1
encoder: google-bert/bert-base-uncased
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
  stress_rows: 10000
train: {epochs: 3, patience: 5, batch_size: 64, lr: 3.0e-5, warmup_steps: 1000, weight_decay: 0.05}
study:
  seeds: [0, 1, 2]
  columns:
    - test
    - test.stress.premise_hidden
    - test.stress.hypothesis_hidden
  variants:
    bert: {}
    roberta: {encoder: FacebookAI/roberta-base}
