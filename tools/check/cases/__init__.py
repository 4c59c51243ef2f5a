"""A graph for each kind of kernel. Each function's last parameter is a factor on its size."""
