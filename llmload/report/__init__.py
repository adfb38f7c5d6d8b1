"""Sections, and the renderers that draw them."""
