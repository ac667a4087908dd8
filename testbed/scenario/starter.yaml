# Run this with `testbed run FILE`. `testbed list` shows every kind and its options.
name: my-scenario
seed: 0

world:
  users: 500
  items: 200
  relevance: {kind: low_rank, rank: 4, spread: 2, mean: 0.25}
  exposure: {kind: popularity, power: 0.3}      # θ = popularity rank ^ -power

# sweep:                                        # any key; several keys make a grid
#   world.exposure.power: [0, 0.5, 1]

audit:                                          # are the losses unbiased, and how noisy?
  replications: 2000
  losses: [log, squared]
  predictions: [noisy_truth, popularity]
  estimators:
    - naive
    - {kind: wmf, weight: 5}
    - ips
    - {kind: clipped_ips, floor: 0.3}
    - {kind: ips, propensity: popularity, label: ips_estimated}
  expect: {ips: unbiased, wmf: biased}          # exit status 1 unless this holds in every row

benchmark:                                      # do the fitted models rank better?
  replications: 3
  models: [popularity, ips_popularity, naive_mf, wmf, relmf]
  metrics: [ndcg@10, recall@10, log_loss]
