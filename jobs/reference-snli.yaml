# Train BERT-tiny for 2 epochs, which takes minutes on a laptop.
# docs/results.md gives its scores. Choose the method on the command line:
#   nli-dist train jobs/reference-snli.yaml method.name=ldcrn
encoder: google/bert_uncased_L-2_H-128_A-2
data:
  train: snli:train
  validation: snli:validation
  test: {test: "snli:test"}
train: {epochs: 2, batch_size: 64, lr: 3.0e-4, warmup_steps: 200, weight_decay: 0.01, clip: 1.0, eval_every: 1000}
scale: {workers: 2, zero_stage: 2}
mlflow: {experiment: reference-snli}
