# A 6-layer encoder with word-order twins and the expert rule. docs/results.md gives its scores.
# It needs only a training set and a validation set, in English and with NLI's labels.
# The twins make its one epoch 1.1 times as long as a plain one.
encoder: cross-encoder/ms-marco-MiniLM-L6-v2
data:
  train: snli:train
  validation: snli:validation
  augment: {word_order: 0.1}
train: {epochs: 1, batch_size: 64, lr: 1.0e-4, warmup_steps: 200, weight_decay: 0.01, dropout: 0, eval_every: 10000}
debias: {rule: expert, budget: 0.005}
mlflow: {experiment: robust-snli}
