"""What the world or the data look like. Every run has this study."""
