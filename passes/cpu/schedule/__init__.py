"""The CPU's cost model, and the tiles and blocks that it picks."""
