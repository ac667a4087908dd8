# Do models come out in the same order on real relevance as in a generated world of the same size and density?
# γ is KuaiRec's fully observed matrix: see kuairec.yaml for the file.
name: real-relevance
world:
  users: 1411
  items: 3272
sweep:
  world.relevance:
    - {label: KuaiRec, kind: file, path: kuairec/review_dict_test.json}
    - {label: generated, mean: 0.047}
  world.exposure:
    - {label: mild tail, kind: popularity, power: 0.25}
    - {label: log-uniform, kind: log_uniform, floor: 0.01}
benchmark:
  replications: 3
  metrics: [ndcg@10]
  models: [popularity, ips_popularity, wmf, naive_mf, relmf, likelihood_mf]
