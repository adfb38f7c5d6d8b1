"""Several runs side by side, and the gate on a regression."""
