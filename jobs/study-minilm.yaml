# Both papers' models and conf_reg on the encoder of study-robust.yaml, with half of its steps, on one seed.
# conf_reg trains a baseline as its teacher. Once this study has one, method.teacher can name that run instead.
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
train: {max_steps: 829, batch_size: 64, lr: 1.0e-4, warmup_steps: 100, weight_decay: 0.01, dropout: 0, eval_every: 10000}
study:
  seeds: [0]
  variants:
    baseline: {}
    ldcrn: {method.name: ldcrn}
    multihead: {method.name: multihead}
    conf-reg: {method.name: conf_reg}
