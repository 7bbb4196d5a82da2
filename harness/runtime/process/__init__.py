"""How a Python becomes a rank, and how it is supervised and confined."""
