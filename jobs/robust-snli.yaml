# Train a 6-layer encoder with word-order twins and the expert rule. docs/results.md gives the scores.
# The data must be in English, with NLI's labels. The twins make an epoch 10% longer.
encoder: cross-encoder/ms-marco-MiniLM-L6-v2
data:
  train: snli:train
  validation: snli:validation
  augment: {word_order: 0.1}
train: {epochs: 1, batch_size: 64, lr: 1.0e-4, warmup_steps: 200, weight_decay: 0.01, dropout: 0, eval_every: 10000}
debias: {rule: expert, budget: 0.005}
mlflow: {experiment: robust-snli}
