output_dir: half
seed: 0
encoder: encoder
method:
  name: reweight
  expert:
  - hypothesis
debias:
  rule: expert
  strength: 0.2
  budget: auto
  expert: hypothesis
  calibrate: true
data:
  columns:
    premise: null
    hypothesis: null
    label: null
    id: null
    weight: null
    group: null
  labels: null
  header: true
  encoding: utf-8
  skip_bad_rows: false
  train: train.jsonl
  validation: null
  test: {}
  suites: {}
  validation_suite: null
  augment:
    word_order: 0.0
    near_premise: 0.0
    edits: 0.0
    unrelated: 0.0
    distractors: 0.0
    teacher: null
    teacher_labels: null
  max_length: 40
  long: auto
  evidence: null
  slices: []
  stress_rows: 0
  seed: 0
  cache_dir: null
train:
  epochs: 3
  max_steps: 6
  batch_size: 16
  accumulate: 1
  lr: 0.01
  warmup_steps: auto
  weight_decay: 0.05
  clip: 1.0
  select_by: accuracy
  dropout: 0.0
  log_every: 1
  eval_every: auto
  checkpoint_every: 3
  checkpoint_minutes: 10.0
  keep_checkpoints: 2
  patience: null
  class_weights: null
  init_from: null
  init_labels: null
  keep_initial: 0.0
  average_last: null
  teacher: null
  teacher_weight: 1.0
  teacher_labels: null
  teacher_precision: fp32
lora:
  rank: null
  alpha: null
  dropout: 0.0
  targets: null
scale:
  backend: auto
  workers: auto
  use_gpu: auto
  zero_stage: 2
  precision: fp32
  offload_optimizer: false
  compile: false
  cpus_per_worker: auto
  max_failures: 3
  stall_seconds: 1800.0
  wait_seconds: 600.0
mlflow:
  experiment: nli-dist
  register: null
