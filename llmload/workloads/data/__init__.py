"""Readers for the data files and traces that users bring."""
