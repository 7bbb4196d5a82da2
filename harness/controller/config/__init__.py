"""From files and arguments to one checked config for each cell."""
