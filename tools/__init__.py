"""The commands: ongrain and ongrain-opt."""
