# Compare robust.yaml with a plain model, with its parts, and with the two papers' models, at equal steps.
# docs/results.md names the sets in data/, and docs/data.md shows how to download data/new_protocols.
# Only data/transfer/dev is scored. For the final figures, add data.suites.test=data/transfer/test 'study.seeds=[0, 1, 2]'.
output_dir: runs/study-transfer
encoder: cross-encoder/ms-marco-MiniLM-L6-v2
data:
  train:
    - {path: snli:train, rows: 4400}
    - {path: mnli:train, rows: 9800}
    - {path: data/new_protocols, rows: 7100}
    - {path: data/vania_wiki, rows: 2700}
  validation: mnli:validation_matched
  suites: {dev: data/transfer/dev}
train: {max_steps: 750, batch_size: 32, lr: 1.0e-4, warmup_steps: 75, weight_decay: 0.01, dropout: 0, eval_every: 750, teacher_precision: int8}
study:
  seeds: [0]
  variants:
    plain: {data.train: snli:train, data.validation: 500}
    mix: {}
    mix-distill: {method: {name: distill, teacher: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli}}
    mix-ldcrn: {method.name: ldcrn}
    mix-multihead: {method.name: multihead}
    robust:
      data.train: [{path: snli:train, rows: 2000}, {path: mnli:train, rows: 5000}, {path: data/new_protocols, rows: 4000}]
      data.augment: {edits: 0.8, word_order: 0.38}
      method: {name: distill, teacher: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli}
    robust-averaged:
      data.train: [{path: snli:train, rows: 2000}, {path: mnli:train, rows: 5000}, {path: data/new_protocols, rows: 4000}]
      data.augment: {edits: 0.8, word_order: 0.38}
      method: {name: distill, teacher: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli}
      train.eval_every: 94
      train.average_last: 4
    robust-ldcrn:
      data.train: [{path: snli:train, rows: 2000}, {path: mnli:train, rows: 5000}, {path: data/new_protocols, rows: 4000}]
      data.augment: {edits: 0.8, word_order: 0.38}
      method.name: ldcrn
      train.teacher: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli
    robust-multihead:
      data.train: [{path: snli:train, rows: 2000}, {path: mnli:train, rows: 5000}, {path: data/new_protocols, rows: 4000}]
      data.augment: {edits: 0.8, word_order: 0.38}
      method.name: multihead
      train.teacher: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli
