"""Finds the first release of a package that changes a cell's outcome."""
