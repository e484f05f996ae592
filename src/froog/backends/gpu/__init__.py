"""What the GPU back ends share: memory, kernel skeletons and templates, in no particular language."""
