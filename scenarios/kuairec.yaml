# Does debiasing help on KuaiRec, whose test is fully observed and so needs no weights?
# Put the two files of the authors' demo in DIR/kuairec and pass --data-dir DIR. docs/real-data.md has the official files.
name: kuairec
data:
  train: kuairec/shifted_logs.csv
  test: kuairec/review_dict_test.json
  columns: {user: 1, item: 2}
  candidates: complete
benchmark:
  replications: 3
  metrics: [ndcg@20, recall@20, auc]
  # Least squares, since the log loss would visit all 77 million cells in every step.
  models:
    - ips_popularity
    - wmf
    - {kind: naive_mf, link: identity}
    - {kind: relmf, link: identity}
    - {kind: clipped_relmf, link: identity}
    # About 20 random rows an item, on which no model is then scored.
    - {kind: relmf, link: identity, propensity: {kind: random_sample, share: 0.014}, label: "Rel-MF, random sample"}
