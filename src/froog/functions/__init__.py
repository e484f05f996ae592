"""Functions on tensors, composed from the primitives. Their public names are `froog.<name>`."""
