"""Are the losses unbiased, and how noisy?"""
