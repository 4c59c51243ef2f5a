"""The layout and tile dialects, their algebras, and the targets."""
