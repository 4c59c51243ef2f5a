"""The GPU's cost model, and the tiles that it picks."""
