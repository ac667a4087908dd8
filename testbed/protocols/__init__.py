"""What is trained on, what is judged, and by which gain: in a world, or on real data."""
