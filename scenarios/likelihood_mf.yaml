# Does maximising the clicks' likelihood beat Rel-MF? Both get true propensities, then the popularity estimate.
name: likelihood-mf
worlds: 10
sweep:
  world:
    - {label: uniform, exposure: {kind: uniform, level: 0.2}}
    - {label: mild tail, exposure: {kind: popularity, power: 0.25}}
    - {label: steep tail, exposure: {kind: popularity, power: 0.5}}
    - {label: very steep tail, exposure: {kind: popularity, power: 1}}
    - {label: activity, exposure: {kind: popularity_activity, power: 0.25}}
    - {label: correlated, exposure: {kind: correlated, power: 0.25}}
    - {label: log-uniform, exposure: {kind: log_uniform, floor: 0.01}}
    - {label: slates, exposure: {kind: slates, k: 30}}
    - {label: confounding, exposure: {power: 0.25}, confounding: 4}
    - {label: click noise, exposure: {power: 0.25}, click_noise: {relevant: 0.9, irrelevant: 0.1}}
    - {label: no support, exposure: {power: 0.25}, no_support: 0.3}
benchmark:
  replications: 1
  metrics: [ndcg@10, log_loss]
  models:
    - naive_mf
    - relmf
    - likelihood_mf
    - {kind: relmf, propensity: popularity, label: Rel-MF estimated}
    - {kind: likelihood_mf, propensity: popularity, label: Likelihood MF estimated}
report: {focus: likelihood_mf, baseline: relmf}
