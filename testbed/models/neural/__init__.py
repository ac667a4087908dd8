"""PyTorch networks on any estimator. `kinds` and `sampling` work without PyTorch."""
