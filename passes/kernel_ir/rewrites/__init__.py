"""From a stage to others that compute the same."""
