"""Optimisers, apart from the models that use them."""
