# Train the model of robust-snli.yaml as a teacher, and then BERT-tiny as its student. docs/results.md gives the scores.
# near_premise doubles the training rows, so these 2 epochs have as many steps as 4 plain epochs.
# If you already have a teacher, add method.teacher=RUN. For a student that can be exported, add debias.rule=none.
encoder: google/bert_uncased_L-2_H-128_A-2
method:
  name: distill
  weight: 1.0
  temperature: 2
  teacher:
    encoder: cross-encoder/ms-marco-MiniLM-L6-v2
    data: {augment: {word_order: 0.1}}
    train: {epochs: 1, lr: 1.0e-4, dropout: 0}
    debias: {rule: expert, budget: 0.005}
data:
  train: snli:train
  validation: snli:validation
  augment: {near_premise: 1.0}
train: {epochs: 2, batch_size: 64, lr: 6.0e-4, warmup_steps: 200, weight_decay: 0.01, dropout: 0, eval_every: 10000}
debias: {rule: expert, budget: 0.015}
mlflow: {experiment: distill-snli}
