"""Plumbing that knows nothing of tensors. Internal."""
