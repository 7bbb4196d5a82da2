"""Follows a failed step operator by operator. That is slow, so it happens in a run of its own."""
