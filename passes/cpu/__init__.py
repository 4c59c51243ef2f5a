"""All that is particular to CPUs."""
