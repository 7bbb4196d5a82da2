"""Plans cells, builds their environments, runs them, judges them and reports. It imports no framework."""
