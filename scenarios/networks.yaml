# Do networks on sampled batches rank as well as MF on all cells, and does LightGCN do better? This needs PyTorch.
name: networks
worlds: 10
world:
  users: 1000
  items: 300
  relevance: {kind: low_rank, rank: 6, quality: 0, spread: 1.5, offset: -1.5}
  exposure: {kind: popularity, power: 0.25}
benchmark:
  replications: 1
  metrics: ndcg@10
  models:
    - naive_mf
    - {kind: neural, estimator: naive, label: "Neural MF, naive"}
    - {kind: neural, estimator: naive, network: lightgcn, label: "LightGCN, naive"}
    - relmf
    - {kind: neural, estimator: ips, label: "Neural MF, IPS"}
    - {kind: neural, estimator: ips, network: lightgcn, label: "LightGCN, IPS"}
    - {kind: mf, estimator: dr, label: "Dense MF, DR"}
    - {kind: neural, estimator: dr, label: "Neural MF, DR"}
    - {kind: neural, estimator: dr, network: lightgcn, label: "LightGCN, DR"}
    - dr_jl
    - mrdr
    - {kind: mf, estimator: shown_only, label: "Dense MF, shown only"}
report: {focus: ["Neural MF, IPS", "LightGCN, IPS"], baseline: relmf}
