"""Gives each dynamic size of a source its value or its name."""
