# Does a θ that is measured on half of Coat's random test help on the other half? Pass --data-dir as for coat.yaml.
name: coat-sample
data:
  train: coat/train.ascii
  test: coat/test.ascii
  threshold: 4
benchmark:
  replications: 10
  metrics: ndcg@5
  models:
    - naive_mf
    - {kind: relmf, propensity: {kind: random_sample, share: 0.5}}
