"""Runs other people's programs alone and under `harness watch`, and compares the two runs."""
