# Can I trust the metrics that a log without a test file gets? This audits that very protocol, with true propensities.
name: held-out-clicks
world:
  users: 500
  items: 100
metric_audit:
  test_share: 0.2
  replications: 2000
  metrics: [dcg@10, recall@10]
  rankers: [noisy_truth, popularity]
  expect: {naive: biased, ips: unbiased}
