"""Runs a scenario: a master leads its workers through each cell, as a load model says."""
