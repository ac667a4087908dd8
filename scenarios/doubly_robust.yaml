# DR's bias is the product of two errors, so it vanishes where either the propensities or the imputation are right.
name: doubly-robust
world:
  users: 500
  items: 100
  exposure: {kind: popularity, power: 0.5, level: 0.5}
sweep:
  audit.estimators.dr.propensity.scale: [0.5, 0.7, 1, 1.4, 2]
  audit.estimators.dr.imputation.shift: [-2, -1, 0, 1, 2]
audit:
  replications: 1000
  losses: log
  predictions: popularity
  estimators:
    - shown_ips                                 # with the true θ, for comparison
    - {kind: dr, propensity: distorted, imputation: {kind: noisy_truth, noise: 0}}
  expect: {shown_ips: unbiased}
