"""Which ranker should be shipped? Each one's clicks per request, from a log that another policy made."""
