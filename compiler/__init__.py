"""From a source to a program that runs."""
