"""Scans, sorts and scatters, written as ordinary generics, gathers, updates and loops.

So they need no kernels of their own: both targets, fusion and the report take them as they come.
They know no source dialect. An importer passes signless tensors, and its regions as functions.
"""
