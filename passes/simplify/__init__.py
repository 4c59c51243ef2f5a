"""Passes that rewrite the graph of tensors into a simpler one with the same values."""
