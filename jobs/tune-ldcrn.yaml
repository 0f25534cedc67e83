# Search LDCRN's loss balance, number of label words and learning rate on SNLI.
# docs/results.md shows how to run a small version on a laptop.
output_dir: runs/tune-ldcrn
encoder: google-bert/bert-base-uncased
method: {name: ldcrn}
data:
  train: snli:train
  validation: snli:validation
  test: {test: "snli:test"}  # Only the best trial is scored on it.
train: {epochs: 3, batch_size: 64, warmup_steps: 1000, weight_decay: 0.05, eval_every: 2000}
tune:
  trials: 24
  search: optuna
  scheduler: asha
  objective: robust_accuracy
  space:
    method.lambda: {uniform: [0.1, 0.9]}
    method.top_k: {integer: [10, 200]}
    train.lr: {loguniform: [1.0e-5, 1.0e-4]}
