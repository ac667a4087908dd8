# Do DR-JL and MRDR predict Coat's ratings better than MF-IPS? This needs PyTorch. The rest is as in coat_ratings.yaml.
name: coat-joint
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
    - {kind: dr_jl, link: identity}
    - {kind: mrdr, link: identity}
report: {focus: [dr_jl, mrdr], baseline: MF-IPS}
