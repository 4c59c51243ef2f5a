"""From ops to scheduled stages, on any target, and what a target must provide for that."""
