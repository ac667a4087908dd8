# What does clipping do to the fitted model? A higher floor removes variance and adds bias; a floor of 1 is naive MF.
name: model-clipping
world:
  users: 600
  items: 200
  exposure: {kind: popularity, power: 1}
sweep:
  benchmark.models.clipped_relmf.floor: [0.005, 0.02, 0.05, 0.15, 0.4, 1]
benchmark:
  replications: 5
  models: [clipped_relmf]
  metrics: [ndcg@10, log_loss]
