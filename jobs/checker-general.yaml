# The model of checker.yaml, trained on none of the six sets of documents.
# On them it scores lower than the model that it starts from. docs/checking.md has the figures.
data:
  train:
    - {path: data/factcg_cg2c.parquet, rows: 1400}
    - {path: data/fever_dev.parquet, rows: 2000}
    - {path: data/new_protocols, rows: 1000}
    - {path: mnli:train, rows: 1000}
  validation: 300
  max_length: 256
  augment: {unrelated: 0.08, distractors: 0.15}
train:
  init_from: cross-encoder/nli-deberta-v3-xsmall
  drop_layers: [0, 2]
  keep_initial: 0.5
  epochs: 1
  batch_size: 16
  lr: 3.0e-5
  weight_decay: 0.01
  dropout: 0
  eval_every: 1000
  teacher_precision: int8
mlflow: {experiment: checker}
