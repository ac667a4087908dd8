# What if my propensities are wrong? IPS is unbiased with the true ones and with none of these.
name: wrong-propensities
world:
  users: 400
  items: 150
  exposure: {kind: popularity_activity, power: 0.4, activity: 0.1}
audit:
  replications: 2000
  losses: log
  predictions: popularity
  estimators:
    - ips
    - {kind: ips, label: noisy, propensity: {kind: distorted, noise: 0.5}}
    - {kind: ips, label: doubled, propensity: {kind: distorted, scale: 2}}
    - {kind: ips, label: flattened, propensity: {kind: distorted, power: 0.5}}
    - {kind: ips, label: popularity 0.5, propensity: {kind: popularity, eta: 0.5}}
    - {kind: ips, label: popularity 1, propensity: {kind: popularity, eta: 1}}
    - {kind: ips, label: user × item, propensity: user_item}
    - {kind: ips, label: low rank, propensity: low_rank}
  expect: {ips: unbiased, noisy: biased, doubled: biased, flattened: biased, popularity 0.5: biased}
