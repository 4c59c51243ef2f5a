"""From tile ops to the code of one thread."""
