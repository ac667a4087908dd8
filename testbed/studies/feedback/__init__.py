"""What happens when the recommender makes its own training data?"""
