# The paper's two tables, for all items and rare ones, under its own metric convention.
# Yahoo! R3 needs a signed agreement with Yahoo. Put its two files in DIR/yahoo-r3 and pass --data-dir DIR.
name: yahoo-r3
data:
  train: yahoo-r3/ydata-ymusic-rating-study-v1_0-train.txt
  test: yahoo-r3/ydata-ymusic-rating-study-v1_0-test.txt
  threshold: 4
benchmark:
  replications: 3
  convention: saito2020
  metrics: [dcg@5, recall@5, map@5]
  models: [ips_popularity, naive_mf, wmf, expomf, relmf, clipped_relmf, likelihood_mf]
