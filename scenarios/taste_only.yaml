# No item appeals to everyone, so popularity is no help and only working factors rank well.
name: taste-only
world:
  users: 1000
  items: 300
  relevance: {kind: low_rank, rank: 6, quality: 0, spread: 1.5, offset: -1.5}
  exposure: {kind: popularity, power: 0.25}
benchmark:
  replications: 5
  models: [popularity, ips_popularity, oracle, naive_mf, wmf, expomf, relmf, clipped_relmf, likelihood_mf, ease, item_knn, joint_mf, bayes_mf, ceiling]
  metrics: [ndcg@10, log_loss]
