"""Sees a job and changes nothing. Every loop gives the same `Step`s."""
