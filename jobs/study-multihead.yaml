# The multi-head paper's results on SNLI, and an ablation of each loss.
# To score the challenge sets too, download them as docs/data.md shows, and uncomment their lines.
output_dir: runs/study-multihead
encoder: google/electra-small-discriminator
data:
  train: snli:train
  validation: snli:validation
  test:
    test: snli:test
    # hard: data/snli_1.0_test_hard.jsonl
train: {epochs: 5, batch_size: 32, accumulate: 2, lr: 2.0e-5, warmup_steps: 1000, weight_decay: 0.01}
study:
  seeds: [0, 1, 2]
  columns:
    - validation
    - test
    - test.artifacts.length
    - test.artifacts.length.conflicting
    - test.artifacts.overlap
    - test.artifacts.overlap.conflicting
    - test.artifacts.subset
    - test.artifacts.subset.conflicting
    - test.artifacts.negation
    - test.artifacts.negation.conflicting
    - test.no_artifact
  variants:
    baseline: {}
    multihead: {method.name: multihead}
    no-length: {method: {name: multihead, length_weight: 0}}
    no-overlap: {method: {name: multihead, overlap_weight: 0}}
    no-contrastive: {method: {name: multihead, contrastive_weight: 0}}
    reversed: {method: {name: multihead, artifact_heads: reverse}}
