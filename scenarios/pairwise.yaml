# Are ranking losses unbiased for the ideal pairwise loss? BPR is not. UBPR is, and so is UPL if it is told γ.
name: pairwise
world:
  users: 300
  items: 60
sweep:
  world.exposure.power: [0.25, 0.5]
audit:
  replications: 4000
  predictions: [noisy_truth, popularity]
  estimators: [bpr, ubpr, upl]
  expect: {bpr: biased, ubpr: unbiased, upl: unbiased}
