"""Kernels for a CPU: their schedules and costs, and the vector code that carries them out."""
