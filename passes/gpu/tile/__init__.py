"""Which thread of a block holds what, and how a tile goes from one layout to another."""
