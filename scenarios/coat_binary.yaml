# With Coat's ratings made 0 or 1, do IPS and DR beat plain MF? This is the protocol of most papers on DR.
# Pass --data-dir as for coat.yaml. Naive Bayes takes 5% of the test, on which no model is then scored.
name: coat-binary
data:
  train: coat/train.ascii
  test: coat/test.ascii
  propensities: coat/propensities.ascii
  feedback: ratings
  threshold: 3
benchmark:
  replications: 10
  metrics: [mse, pooled_auc, ndcg@5, f1@5]
  models:
    - {kind: mf, estimator: shown_only, label: MF}
    - {kind: mf, estimator: shown_ips, label: MF-IPS}
    - kind: mf
      estimator:
        kind: dr
        imputation: {kind: mf, estimator: shown_ips}
      label: MF-DR
    - {kind: mf, estimator: {kind: shown_ips, propensity: naive_bayes}, label: "MF-IPS, naive Bayes"}
    - kind: mf
      estimator:
        kind: dr
        propensity: naive_bayes
        imputation: {kind: mf, estimator: {kind: shown_ips, propensity: naive_bayes}}
      label: MF-DR, naive Bayes
    # DR's default imputation corrects nothing.
    - {kind: mf, estimator: dr, label: "MF-DR on click rates"}
    - {kind: mf, estimator: {kind: dr, propensity: naive_bayes}, label: "MF-DR on click rates, naive Bayes"}
