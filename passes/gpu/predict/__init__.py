"""A GPU kernel's counters, worked out from its tile ops."""
