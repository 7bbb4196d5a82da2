"""Turns a user's failed cell into a case folder that reproduces on another machine."""
