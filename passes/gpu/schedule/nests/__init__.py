"""Nested products, such as attention, as one kernel."""
