"""A scenario's data fails the scenario's own check, before any training.

`guards.preflight=false` skips that check. A script has none.
"""
