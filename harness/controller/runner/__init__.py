"""Schedules cells, launches their workers and collects what they left."""
