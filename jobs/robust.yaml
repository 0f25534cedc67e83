# A 6-layer MiniLM that does better than a plain one on outside sets. docs/results.md gives its scores, and what else was tried.
# It trains on three corpora, on small edits of their rows, and on word-order twins. A strong teacher labels the edits.
# docs/data.md shows how to download data/new_protocols. On one CPU core, the teacher and the training take about 20 minutes.
# On a GPU, add train.teacher_precision=bf16. On an Arm CPU, add train.teacher_precision=fp32.
encoder: cross-encoder/ms-marco-MiniLM-L6-v2
method:
  name: distill
  teacher: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli
data:
  train:
    - {path: snli:train, rows: 2000}
    - {path: mnli:train, rows: 5000}
    - {path: data/new_protocols, rows: 4000}
  validation: mnli:validation_matched
  augment: {edits: 0.8, word_order: 0.38}
train:
  max_steps: 750
  batch_size: 32
  lr: 1.0e-4
  warmup_steps: 75
  weight_decay: 0.01
  dropout: 0
  eval_every: 750
  teacher_precision: int8
mlflow: {experiment: robust}
