"""Speed, growth and memory, each beside its baseline. Run with `python -m benchmarks`."""
