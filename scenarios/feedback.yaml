# Each model chooses what it will be trained on next. Does debiasing earn more clicks, and keep the loop from narrowing?
name: feedback
world:
  users: 1000
  items: 300
  exposure: {kind: popularity, power: 0.5}      # of the first log only
feedback:
  rounds: 20
  slate: 10
  exploration: 0.1                              # sweep feedback.exploration to see which share pays best
  replications: 3
  models: [popularity, naive_mf, relmf, likelihood_mf]
