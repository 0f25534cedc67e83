# Compare curated training sets with the full set, using BERT-tiny and the same number of steps. First make the two sets:
#   nli-dist train jobs/reference-snli.yaml output_dir=runs/baseline
#   nli-dist curate snli:train --run runs/baseline --drop doubted=0.03 --out reports/doubted
#   nli-dist curate snli:train --drop z-filter=0.2 --out reports/z-filter
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-curated
encoder: google/bert_uncased_L-2_H-128_A-2
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
    # rprh: data/counterfactual_test.tsv
train: {max_steps: 3014, batch_size: 64, lr: 3.0e-4, warmup_steps: 200, weight_decay: 0.01, eval_every: 10000}
study:
  seeds: [0]
  variants:
    baseline: {}
    doubted: {data.train: reports/doubted/clean.parquet}
    z-filter: {data.train: reports/z-filter/clean.parquet}
