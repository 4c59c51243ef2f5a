"""The loops and the micro-kernel of a matrix product."""
