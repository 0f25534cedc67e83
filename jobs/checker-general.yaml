# The model of checker.yaml, trained on none of the six sets of documents.
# On them it scores lower than the model that it starts from. docs/checking.md has the figures.
data:
  train:
    - {path: data/factcg_cg2c.parquet, rows: 1600}
    - {path: data/fever_dev.parquet, rows: 4000}
    - {path: data/new_protocols, rows: 2000}
    - {path: mnli:train, rows: 2000}
  validation: 400
  max_length: 256
  augment: {unrelated: 0.08, distractors: 0.15}
train:
  init_from: cross-encoder/nli-deberta-v3-xsmall
  keep_layers: 11
  epochs: 1
  batch_size: 24
  lr: 5.0e-5
  weight_decay: 0.01
  dropout: 0
  eval_every: 1000
  teacher_precision: int8
mlflow: {experiment: checker}
