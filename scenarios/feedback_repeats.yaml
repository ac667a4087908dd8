# What is debiasing worth in a loop, against models that saw as much? With and without repeated clicks, in ten worlds.
name: feedback-repeats
worlds: 10
world:
  users: 1000
  items: 300
sweep:
  feedback.repeats: [true, false]
feedback:
  rounds: 20
  exploration: 0.1
  replications: 1
  models:
    - popularity
    - naive_mf
    - relmf
    - click_rate
    - {kind: mf, estimator: shown_only, label: Shown-only MF}
    - {kind: mf, estimator: dr, label: DR MF}
    - likelihood_mf
    - oracle
