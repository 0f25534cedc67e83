# Search LDCRN's loss balance, number of label words and learning rate on SNLI.
# To try it on a laptop, add: encoder=google/bert_uncased_L-2_H-128_A-2 train.max_steps=600 train.eval_every=200
#   train.warmup_steps=60 'tune.space.train.lr={loguniform: [1e-4, 1e-3]}' tune.trials=8
output_dir: runs/tune-ldcrn
encoder: google-bert/bert-base-uncased
method: {name: ldcrn}
data:
  train: snli:train
  validation: snli:validation
  test: {test: "snli:test"}  # scored for the best trial alone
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
