"""Empty the cache of environments. Results and downloaded models are not touched."""

import argparse

from harness.controller.envs import cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say how much would be freed, and remove nothing")


def main(options: argparse.Namespace) -> int:
    if options.dry_run:
        print(f"Would free {cache.size() / 1e6:,.0f} MB in {cache.root()}.")
    else:
        print(f"Freed {cache.clean() / 1e6:,.0f} MB in {cache.root()}.")
    return 0
