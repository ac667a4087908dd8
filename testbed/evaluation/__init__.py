"""What a fitted model is judged on, its scores, and their intervals."""
