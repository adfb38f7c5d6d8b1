"""Leads a run and stores it."""
