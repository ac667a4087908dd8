"""What should be trained on this log of impressions? Models are judged on rows that they did not see."""
