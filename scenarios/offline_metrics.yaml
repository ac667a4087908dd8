# Can I choose a ranker by metrics computed from clicks? Naive ones favour whatever ranks by popularity.
name: offline-metrics
world:
  users: 500
  items: 100
  exposure: {kind: popularity, power: 0.7}
metric_audit:
  replications: 4000
  metrics: [dcg@10, recall@10]
  rankers:
    - {kind: noisy_truth, noise: 1.5, label: better}
    - {kind: noisy_truth, noise: 1.8, label: worse}
    - popularity
  estimators: [naive, ips, snips]
  expect: {naive: biased, ips: unbiased}
