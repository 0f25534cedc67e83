encoder: ../v3/encoder
data: {train: train.jsonl, max_length: 32}
method: {name: conf_reg, expert: shallow}
train: {max_steps: 6, batch_size: 16, lr: 0.02, log_every: 1, checkpoint_every: 4}
