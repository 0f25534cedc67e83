output_dir: half
seed: 0
encoder: encoder
method:
  name: ldcrn
  lambda: 0.5
  top_k: 50
  fusion: con
  label_vectors: pmi
  void_premise: mean
  pair_loss: true
  hypothesis_loss: true
  min_count: 10
  smoothing: 5.0
  premise_sample: 1000
  vectors_from: null
debias:
  rule: void
  strength: 0.5
  budget: 0.005
  expert: hypothesis
data:
  columns:
    premise: null
    hypothesis: null
    label: null
    id: null
  labels: null
  encoding: utf-8
  skip_bad_rows: false
  train: train.jsonl
  validation: 12
  test: {}
  max_length: 24
  slices: []
  seed: 0
  cache_dir: null
train:
  epochs: 3
  max_steps: 6
  batch_size: 16
  accumulate: 1
  lr: 0.01
  warmup_steps: 1
  weight_decay: 0.05
  clip: 1.0
  select_by: accuracy
  dropout: null
  log_every: 1
  eval_every: 3
  checkpoint_every: 3
  keep_checkpoints: 2
  patience: null
scale:
  workers: auto
  use_gpu: auto
  zero_stage: 2
  precision: auto
  offload_optimizer: false
  cpus_per_worker: auto
  max_failures: 3
  wait_seconds: 600.0
mlflow:
  experiment: nli-dist
  register: null
