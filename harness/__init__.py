"""Runs training jobs across a matrix and judges them. Only `harness.job` is public."""
