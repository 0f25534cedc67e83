# Compare the debiasing baselines on one seed, with the settings of reference-snli.yaml.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-baselines
encoder: google/bert_uncased_L-2_H-128_A-2
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
    # hans: data/heuristics_evaluation_set.txt
train: {epochs: 2, batch_size: 64, lr: 3.0e-4, warmup_steps: 200, weight_decay: 0.01, eval_every: 1000}
study:
  seeds: [0]
  variants:
    baseline: {}
    reweight: {method.name: reweight}
    product: {method.name: product}
    focal: {method.name: focal}
    corsair: {method.name: corsair}
    lm-h: {method: {name: learned_mixin, entropy_weight: 0.03}}
    lm: {method.name: learned_mixin}
    first-last-avg: {method.pooling: first_last_avg}
