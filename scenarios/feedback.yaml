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
  repeats: true                                 # false never shows a clicked item again
  replications: 3
  models:
    - popularity                                # these two correct nothing, and see only clicks
    - naive_mf
    - click_rate                                # these two correct nothing, but see what was shown
    - {kind: mf, estimator: shown_only, label: Shown-only MF}
    - relmf
    - likelihood_mf
