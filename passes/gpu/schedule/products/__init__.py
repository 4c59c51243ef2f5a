"""The schedule of a matrix product on a GPU."""
