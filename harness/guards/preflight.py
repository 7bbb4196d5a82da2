"""A scenario's own check of its data fails, before any training.

`guards.preflight=false` skips that check. A script has none.
"""
