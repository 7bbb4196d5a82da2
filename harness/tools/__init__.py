"""The commands that work on a failure: explain, capture and bisect."""
