"""Matches a pasted log to the known cases. Pure functions, no I/O."""
