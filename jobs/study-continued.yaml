# Test whether a short second training stage improves robust-snli.yaml. There is no test set, because this study
# chooses between recipes. Train the first stage before you run it:
#   nli-dist train jobs/robust-snli.yaml output_dir=runs/robust
output_dir: runs/study-continued
data:
  train: snli:train
  validation: snli:validation
train: {init_from: runs/robust, max_steps: 300, batch_size: 64, lr: 3.0e-5, warmup_steps: 30, weight_decay: 0.01, dropout: 0, eval_every: 10000}
debias: {rule: expert, budget: 0.005}
study:
  seeds: [1]
  columns: [validation, validation.hard]
  variants:
    plain: {}
    distill: {method: {name: distill, teacher: runs/robust}, data.augment.near_premise: 1.0}
    conf-reg: {method: {name: conf_reg, teacher: runs/robust}, data.augment.near_premise: 1.0}
    product: {method.name: product}
