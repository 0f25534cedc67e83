# Both papers' models and conf_reg on the encoder of study-robust.yaml, with its steps, on one seed.
# conf_reg's teacher is that study's baseline, so run it first.
# Challenge sets are not on the Hub: download them as docs/data.md shows, and take the # off their lines.
output_dir: runs/study-minilm
encoder: cross-encoder/ms-marco-MiniLM-L6-v2
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
    # hans: data/heuristics_evaluation_set.txt
train: {max_steps: 1658, batch_size: 64, lr: 1.0e-4, warmup_steps: 200, weight_decay: 0.01, dropout: 0, eval_every: 10000}
study:
  seeds: [0]
  variants:
    baseline: {}
    ldcrn: {method.name: ldcrn}
    multihead: {method.name: multihead}
    conf-reg: {method: {name: conf_reg, teacher: runs/study-robust/baseline-seed0}}
