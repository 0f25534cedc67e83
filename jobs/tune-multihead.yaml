# Search the multi-head model's temperature and three loss weights on SNLI.
# To try it on a laptop, add: encoder=google/bert_uncased_L-2_H-128_A-2 train.max_steps=600 train.eval_every=200
#   train.warmup_steps=60 train.lr=3e-4 tune.trials=8
output_dir: runs/tune-multihead
encoder: google/electra-small-discriminator
method: {name: multihead}
data:
  train: snli:train
  validation: snli:validation
  test: {test: "snli:test"}  # scored for the best trial alone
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
