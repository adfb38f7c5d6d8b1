"""Plugins that measure and explain a run."""
