"""Rewrites of StableHLO's ops, where upstream's conversion has none or a wrong one."""
