# The LDCRN paper's Table 6: stress tests. nli-dist generates four of them, so the spelling errors differ from the paper's.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-ldcrn-table6
encoder: google-bert/bert-base-uncased
data:
  train: mnli:train
  validation: 10000
  test:
    matched: mnli:validation_matched
    mismatched: mnli:validation_mismatched
    # antonymy_matched: data/multinli_0.9_antonym_matched.txt
    # antonymy_mismatched: data/multinli_0.9_antonym_mismatched.txt
    # numerical: data/multinli_0.9_quant_hard.txt
  stress_rows: 10000
train: {epochs: 3, patience: 5, batch_size: 64, lr: 3.0e-5, warmup_steps: 1000, weight_decay: 0.05}
study:
  seeds: [0, 1, 2]
  columns:
    - matched.stress.word_overlap
    - mismatched.stress.word_overlap
    - matched.stress.negation
    - mismatched.stress.negation
    - matched.stress.length_mismatch
    - mismatched.stress.length_mismatch
    - matched.stress.spelling
    - mismatched.stress.spelling
  variants:
    baseline: {}
    ldcrn: {method.name: ldcrn, debias.rule: void}
