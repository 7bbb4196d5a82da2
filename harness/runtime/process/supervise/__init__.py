"""Processes: the keeper, warm parents, the watchdog, logs and confinement. Nothing here knows a framework."""
