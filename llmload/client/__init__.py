"""One request, one timed reply."""
