"""Matrix products on a CPU: packed panels, the chains that carry them, and the micro-kernel."""
