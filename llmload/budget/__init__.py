"""GPU memory arithmetic."""
