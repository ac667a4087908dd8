# What if a logging policy shows each user exactly ten items? IPS stays unbiased, and exploration sets its variance.
# Cells are dependent here, so the exact variance is left empty.
name: slates
world:
  users: 500
  items: 100
  exposure: {kind: slates, k: 10, noise: 1, decay: 2}
sweep:
  world.exposure.exploration: [0.8, 0.4, 0.1]
audit:
  replications: 4000
  losses: log
  predictions: popularity
  estimators: [naive, ips, clipped_ips]
  expect: {naive: biased, ips: unbiased, clipped_ips: biased}
