"""The layout, tile and panel dialects, their algebras, and the targets."""
