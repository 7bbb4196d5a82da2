"""Stands in a Python's command line before the job's own script, which it runs with ends for its loops."""

import importlib
import os

if __name__ == "__main__":
    importlib.import_module(f"{os.environ['HARNESS_ATTACH_NAME']}.runtime.process.attach.ranks").run_entry()
