"""Do the fitted models rank better?"""
