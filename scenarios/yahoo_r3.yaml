# The paper's two tables, for all items and rare ones, under its own metric convention and its squared loss.
# Yahoo! R3 needs a signed agreement with Yahoo. Put its two files in DIR/yahoo-r3 and pass --data-dir DIR.
name: yahoo-r3
data:
  train: yahoo-r3/ydata-ymusic-rating-study-v1_0-train.txt
  test: yahoo-r3/ydata-ymusic-rating-study-v1_0-test.txt
  columns: {user: 1, item: 2, value: 3}
  threshold: 4
benchmark:
  replications: 3
  convention: saito2020
  metrics: [dcg@5, recall@5, map@5]
  models:
    - ips_popularity
    - {kind: naive_mf, loss: squared}
    - wmf
    - expomf
    - {kind: relmf, loss: squared}
    - {kind: clipped_relmf, loss: squared}
    - likelihood_mf
