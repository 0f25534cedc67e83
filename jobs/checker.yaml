# A claim checker of 69.6 million parameters. docs/checking.md gives its scores, and says where the data comes from.
# It continues from a small NLI model, on six sets of real documents and on short pairs that keep what that model knew.
# On a GPU, add train.teacher_precision=bf16. On an Arm CPU, add train.teacher_precision=fp32.
data:
  train:
    - data/documents/train/begin_wow.parquet
    - {path: data/documents/train/fm2.parquet, rows: 600}
    - {path: data/documents/train/wice.parquet, rows: 150}
    - {path: data/documents/train/contractnli.parquet, rows: 250}
    - {path: data/documents/train/summedits.parquet, rows: 100}
    - {path: data/documents/train/ragtruth.parquet, rows: 50}
    - {path: data/factcg_cg2c.parquet, rows: 300}
    - {path: data/fever_dev.parquet, rows: 800}
    - {path: data/new_protocols, rows: 300}
    - {path: mnli:train, rows: 300}
  validation: data/documents/validation/begin_wow.parquet
  validation_suite: data/documents/validation
  evidence: evidence
  max_length: 256
  augment: {unrelated: 0.05, distractors: 0.05}
train:
  init_from: cross-encoder/nli-deberta-v3-xsmall
  vocabulary_size: 125000
  keep_initial: 0.3
  epochs: 1
  batch_size: 16
  lr: 3.0e-5
  weight_decay: 0.01
  dropout: 0
  eval_every: 1000
  teacher_precision: int8
mlflow: {experiment: checker}
