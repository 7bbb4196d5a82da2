"""The guards that handle the calls of a torch loop. Paddle has no hooks through which they could look."""
