"""What runs in a rank around its job. It applies the cell's settings, and joins `watch` to the guards."""
