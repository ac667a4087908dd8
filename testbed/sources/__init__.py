"""What a study is about: a world, or real data with its protocol."""
