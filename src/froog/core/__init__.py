"""What tensors, primitives and gradients mean. Start with `tensor.py`, or with docs/tour.md."""
