"""Where buffers lie, and what may overwrite them."""
