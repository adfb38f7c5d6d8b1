"""sessions.py runs any scenario; the others are short files to copy."""
