data: {train: train.jsonl, max_length: 32, augment: {near_premise: 0.2}}
method: {name: distill, teacher: ../v3/model}
train: {init_from: ../v3/model, max_steps: 6, batch_size: 16, lr: 0.5, log_every: 1, checkpoint_every: 4}
