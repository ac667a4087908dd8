# Can a small random sample undo confounding? Naive Bayes gives each outcome a θ of its own.
# That is right while exposure depends on relevance alone (power 0), and wrong once it follows a long tail too.
name: naive-bayes
world:
  users: 300
  items: 100
  exposure: {kind: popularity, level: 0.5}
  confounding: 4
sweep:
  world.exposure.power: [0, 0.5]
audit:
  replications: 500
  losses: log
  predictions: [popularity, noisy_truth]
  estimators:
    - {kind: ips, label: "IPS, marginal θ"}
    - {kind: ips, propensity: naive_bayes, label: "IPS, naive Bayes"}
  expect: {"IPS, marginal θ": biased}
