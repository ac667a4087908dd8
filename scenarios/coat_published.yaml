# Coat under the protocol of the MF-DU paper, for comparison with its figures. It leaks: prefer coat.yaml.
# A model trains on 70% and is stopped by its ranking of the other 30%, repeated pairs stay in the test set,
# and users without a relevant test item score 0. Their three models use the squared loss, and Rel-MF's propensities
# are clipped at 0.1. They use one split; this averages ten. Pass --data-dir as for coat.yaml.
name: coat-published
data:
  train: coat/train.ascii
  test: coat/test.ascii
  threshold: 4
  keep_repeated: true
benchmark:
  replications: 10
  empty_users: zero
  metrics: [ndcg@5, recall@5, map@5]
  models:
    - {kind: naive_mf, loss: squared, <<: &split {holdout: 0.3, refit: false, select: ranking}}
    - {kind: relmf, loss: squared, propensity: {kind: popularity, floor: 0.1}, <<: *split}
    - {kind: mfdu, loss: squared, <<: *split}
    - {kind: likelihood_mf, <<: *split}
    - {kind: "leak:ClickedFirst", label: the leak alone}
