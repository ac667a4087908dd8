# When should I not use IPS? With few users and a steep tail, a biased estimator has the lower error.
name: break-even
world:
  items: 100
sweep:
  world.users: [3, 10, 30, 100, 300, 1000]
  world.exposure.power: [0.75, 1, 1.25, 1.5, 1.75, 2]
audit:
  replications: 1000
  losses: squared
  predictions: {kind: constant, value: 0.25}
  estimators: [naive, ips, {kind: clipped_ips, floor: 0.05}]
  expect: {naive: biased}
