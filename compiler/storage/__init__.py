"""Programs on disk: their format, and the cache."""
