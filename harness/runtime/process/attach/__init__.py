"""Brings the watch into Python processes that a user's own command starts, with nothing installed beside them."""
