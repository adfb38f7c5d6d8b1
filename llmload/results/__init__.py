"""The run folder, and the figures computed from it."""
