"""Read and validate scenarios."""
