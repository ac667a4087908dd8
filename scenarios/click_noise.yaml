# What if users miss relevant items and click irrelevant ones? IPS breaks; affine IPS, told the noise, does not.
name: click-noise
world:
  users: 500
  items: 200
  click_noise: {relevant: 0.9}
sweep:
  world.click_noise.irrelevant: [0.1, 0.2, 0.3]
audit:
  replications: 4000
  losses: log
  predictions: [popularity, noisy_truth]
  estimators: [naive, ips, affine_ips]
  expect: {ips: biased, affine_ips: unbiased}
