"""ongrain's benchmarks. Run them with `python -m ongrain.benchmarks`."""
