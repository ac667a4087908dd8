# The loop of feedback.yaml in ten worlds: which share of random slates pays best? It takes about half an hour.
name: feedback-worlds
worlds: 10
world:
  users: 1000
  items: 300
sweep:
  feedback.exploration: [0, 0.03, 0.3, 0.1]
feedback:
  rounds: 20
  replications: 1
  models: [popularity, naive_mf, click_rate, {kind: mf, estimator: shown_only, label: Shown-only MF}, relmf, clipped_relmf,
    likelihood_mf, oracle]
