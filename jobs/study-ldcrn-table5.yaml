# The LDCRN paper's Table 5: HANS and RP&RH. For RoBERTa, add encoder=FacebookAI/roberta-base.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-ldcrn-table5
encoder: google-bert/bert-base-uncased
data:
  train: mnli:train
  validation: 10000
  test:
    matched: mnli:validation_matched
    mismatched: mnli:validation_mismatched
    # hans: data/heuristics_evaluation_set.txt
    # rprh: data/counterfactual_test.tsv
train: {epochs: 3, patience: 5, batch_size: 64, lr: 3.0e-5, warmup_steps: 1000, weight_decay: 0.05}
study:
  seeds: [0, 1, 2]
  columns:
    - hans
    - hans.labels.entailment.recall
    - hans.labels.non-entailment.recall
    - rprh
    - rprh.labels.entailment.recall
    - rprh.labels.neutral.recall
    - rprh.labels.contradiction.recall
  variants:
    cls: {}
    reweight: {method.name: reweight}
    lm-h: {method: {name: learned_mixin, entropy_weight: 0.03}}
    corsair: {method.name: corsair}
    ldcrn: {method.name: ldcrn, debias.rule: void}
