"""Should I use IPS on my log? Worlds that all match the log, and what follows in each."""
