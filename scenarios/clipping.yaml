# How much should I clip? The report gives the floor with the least exact MSE, and the curve around it.
name: clipping
world:
  users: 300
  items: 100
  exposure: {kind: log_uniform, floor: 0.0001}
audit:
  replications: 50000
  losses: log
  predictions: popularity
  estimators:
    - ips
    - {kind: clipped_ips, floor: 0.001, label: floor 0.001}
    - {kind: clipped_ips, floor: 0.01, label: floor 0.01}
    - {kind: clipped_ips, floor: 0.1, label: floor 0.1}
  expect: {ips: unbiased, floor 0.01: biased, floor 0.1: biased}
