"""Training, on one loop."""
