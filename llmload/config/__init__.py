"""YAML and flags to typed settings, with the place and the fix of every error."""
