"""Cells, cases, signatures and verdicts: pure functions, no I/O."""
