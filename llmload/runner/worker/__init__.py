"""Runs users, and times their requests."""
