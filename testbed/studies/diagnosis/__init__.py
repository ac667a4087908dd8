"""Should I use IPS on my log of clicks? A random sample measures exposure, and judges the ways to train."""
