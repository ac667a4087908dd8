"""Do ranking metrics computed from clicks match the true ones?"""
