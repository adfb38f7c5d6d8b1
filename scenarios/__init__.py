"""Bundled scenarios, usable by name."""
