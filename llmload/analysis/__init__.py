"""From stored rows to figures, doubts, checks and a verdict."""
