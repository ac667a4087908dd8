# How much of the true θ's gain does a random sample buy? 2% of the cells are 20 random rows an item.
name: random-sample
world:
  users: 1000
  items: 150
  exposure: {kind: popularity, power: 0.5}
benchmark:
  replications: 5
  metrics: ndcg@10
  models:
    - naive_mf
    - {kind: relmf, propensity: {kind: random_sample, share: 0.02}}
    - {kind: relmf, label: "Rel-MF, true θ"}
