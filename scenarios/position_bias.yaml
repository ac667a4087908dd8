# Weighting by position alone is unbiased only if every item is shown. With the top k, θ must allow for the policy too.
name: position-bias
world:
  users: 1000
  items: 40
  exposure: {kind: ranked, exploration: 0.3, examination: 1}
sweep:
  world.exposure.k: [40, 20, 10, 5]
audit:
  replications: 1000
  losses: log
  predictions: popularity
  margin: 0.02
  estimators: [naive, shown_only, position_ips, ips, dr]
  expect: {ips: unbiased, dr: unbiased, shown_only: biased}
