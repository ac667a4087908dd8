# The paper's semi-synthetic experiment: log loss relative to the oracle as exposure gets more skewed.
# Unpack ml-latest-small from https://grouplens.org/datasets/movielens/ into DIR and pass --data-dir DIR.
# For MovieLens 100K, as in the paper, add --set world.ratings=ml-100k/u.data
# and --set 'world.columns={user: 1, item: 2, value: 3}'.
name: semi-synthetic
world:
  kind: semi_synthetic
  ratings: ml-latest-small/ratings.csv
  epsilon: 5
sweep:
  world.power: [0.5, 1, 2, 3, 4]
benchmark:
  replications: 5
  gain: realised                # the paper scores the relevance that was drawn, not γ
  models: [oracle, naive_mf, relmf, clipped_relmf]
  metrics: [log_loss, ndcg@10]
