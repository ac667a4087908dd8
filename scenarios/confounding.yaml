# What if users find relevant items more easily? θ that is merely correlated with γ is harmless; this is not.
# With confounding c, a relevant item is c times likelier to be seen, and the learner knows only the average θ.
name: confounding
world:
  users: 500
  items: 200
  exposure: popularity
sweep:
  world.confounding: [1.5, 2, 4, 8]
audit:
  losses: log
  predictions: [popularity, noisy_truth]
  estimators: [naive, ips]
  expect: {ips: biased}
