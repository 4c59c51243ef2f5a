"""The first layout of each tensor, and the windows in which a concat's pieces are written."""
