# The paper's claim in one run: however skewed exposure is, IPS stays unbiased while WMF and ExpoMF do not.
name: quickstart
seed: 0
world:
  users: 400
  items: 100
  relevance: {kind: low_rank, rank: 4, spread: 2, mean: 0.25}
  exposure: {kind: popularity}                  # θ = popularity rank ^ -power
sweep:
  world.exposure.power: [0.9, 0.3]              # in the steep tail, clicks are too few for factors to help
audit:                                          # are the losses unbiased, and how noisy?
  replications: 2000
  losses: [log, squared]
  predictions: [noisy_truth, popularity]
  estimators:
    - naive
    - {kind: wmf, weight: 5}
    - expomf
    - ips
    - {kind: clipped_ips, floor: 0.1}
    - {kind: ips, propensity: popularity, label: "IPS, estimated θ"}
  expect: {ips: unbiased, wmf: biased, expomf: biased}
benchmark:                                      # do the fitted models rank better?
  replications: 3
  models:
    - popularity
    - ips_popularity
    - naive_mf
    - wmf
    - expomf
    - relmf
    - {kind: relmf, propensity: popularity, label: "Rel-MF, estimated θ"}
    - {kind: ceiling, steps: 800}               # the best that these clicks allow
  metrics: [ndcg@10, dcg@5, recall@5, map@5, log_loss]
  best_by_gamma: false                          # true asks if perfect tuning would change the findings
