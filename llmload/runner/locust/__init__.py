"""The only code that imports Locust."""
