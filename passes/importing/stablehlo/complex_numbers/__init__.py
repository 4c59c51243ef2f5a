"""Complex tensors, as pairs of real ones. No pass after the import knows of them."""
