"""All that is particular to NVIDIA's GPUs."""
