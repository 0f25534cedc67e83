# The LDCRN paper's Table 3: a model trained on MultiNLI's hypotheses alone.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-ldcrn-table3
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
    - mismatched
  variants:
    hypothesis-only: {method.input: hypothesis}
