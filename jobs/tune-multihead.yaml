# Search the multi-head model's temperature and three loss weights on SNLI.
# docs/results.md shows how to run a small version on a laptop.
output_dir: runs/tune-multihead
encoder: google/electra-small-discriminator
method: {name: multihead}
data:
  train: snli:train
  validation: snli:validation
  test: {test: "snli:test"}  # Only the best trial is scored on it.
train: {epochs: 5, batch_size: 32, accumulate: 2, lr: 2.0e-5, warmup_steps: 1000, weight_decay: 0.01, eval_every: 2000}
tune:
  trials: 24
  search: optuna
  scheduler: asha
  objective: robust_accuracy
  space:
    method.temperature: {loguniform: [0.05, 2.0]}
    method.length_weight: {loguniform: [0.005, 0.5]}
    method.overlap_weight: {loguniform: [0.005, 0.5]}
    method.contrastive_weight: {loguniform: [0.005, 0.5]}
