"""From tile ops to the code of one GPU thread. The CPU's code uses the same builder."""
