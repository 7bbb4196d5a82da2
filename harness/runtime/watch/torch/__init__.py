"""Watches a job through torch's own hooks."""
