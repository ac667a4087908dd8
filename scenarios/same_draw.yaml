# What does it cost to fit DR's imputation on the very clicks that it corrects? Its unbiasedness, where data are few.
name: same-draw
world:
  users: 30
  items: 100
  relevance: {quality: 2}
  exposure: {kind: uniform, level: 0.2}
audit:
  losses: log
  predictions: noisy_truth
  margin: 0.03
  estimators:
    - {kind: dr, label: another draw}
    - {kind: dr, label: cross-fitted, imputed_from: cross_fit}
    - {kind: dr, label: same draw, imputed_from: same_draw}
  expect: {another draw: unbiased, cross-fitted: unbiased, same draw: biased}
