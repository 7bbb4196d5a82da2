"""Stacks: build, cache, enter."""
