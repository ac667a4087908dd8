# Does IPS predict Coat's ratings better than plain MF, and by more than a shift of its mean would?
# The protocol of Schnabel et al. (2016). The published figures keep the test pairs that repeat a training rating.
# Pass --data-dir as for coat.yaml. A model with `propensity: naive_bayes` would take 5% of the test from all models.
name: coat-ratings
data:
  train: coat/train.ascii
  test: coat/test.ascii
  propensities: coat/propensities.ascii
  feedback: ratings
sweep:
  data.keep_repeated: [true, false]
benchmark:
  replications: 5
  metrics: [mse, mae, pooled_auc]
  models:
    - {kind: mf, estimator: shown_only, link: identity, label: MF}
    - {kind: mf, estimator: shown_ips, link: identity, label: MF-IPS}
