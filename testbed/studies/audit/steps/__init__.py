"""What does a training step learn from unlimited data?"""
