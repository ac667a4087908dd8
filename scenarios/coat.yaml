# All models on Coat's randomly exposed test items, without the test pairs that repeat a training rating.
# Unpack the data from https://www.cs.cornell.edu/~schnabts/mnar/ into DIR/coat and pass --data-dir DIR.
name: coat
data:
  train: coat/train.ascii
  test: coat/test.ascii
  threshold: 4
benchmark:
  replications: 10
  models: [random, popularity, ips_popularity, naive_mf, wmf, expomf, relmf, clipped_relmf, likelihood_mf, mfdu, bpr, ubpr, upl,
    ease, item_knn, joint_mf, bayes_mf, {kind: bayes_mf, propensity: {kind: popularity, floor: 0.9}, label: Bayes MF with θ near 1}]
  metrics: [ndcg@5, recall@5, map@5]
