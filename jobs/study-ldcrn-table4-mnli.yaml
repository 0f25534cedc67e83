# The LDCRN paper's Table 4, on MultiNLI. For RoBERTa, add encoder=FacebookAI/roberta-base.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-ldcrn-table4-mnli
encoder: google-bert/bert-base-uncased
data:
  train: mnli:train
  validation: 10000
  test:
    matched: mnli:validation_matched
    mismatched: mnli:validation_mismatched
    # hard_matched: data/mnli_hard_matched.jsonl
    # hard_mismatched: data/mnli_hard_mismatched.jsonl
train: {epochs: 3, patience: 5, batch_size: 64, lr: 3.0e-5, warmup_steps: 1000, weight_decay: 0.05}
study:
  seeds: [0, 1, 2]
  columns:
    - matched
    - matched.hard
    - mismatched
    - mismatched.hard
  variants:
    cls: {}
    first-last-avg: {method.pooling: first_last_avg}
    simcse: {encoder: princeton-nlp/unsup-simcse-bert-base-uncased}
    # sncse: {encoder: models/sncse}  # Put the checkpoint of the SNCSE authors in this folder.
    lm: {method.name: learned_mixin}
    reweight: {method.name: reweight}
    lm-h: {method: {name: learned_mixin, entropy_weight: 0.03}}
    corsair: {method.name: corsair}
    ldcrn: {method.name: ldcrn, debias.rule: void}
