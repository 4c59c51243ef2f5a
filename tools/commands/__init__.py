"""One module for each command of `ongrain`, with its `add_flags` and its `main`."""
