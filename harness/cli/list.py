"""Show the scenarios, their cases and the axis values."""

import argparse
import json
import textwrap
from typing import Any, get_args

from msgspec import to_builtins

from harness.controller.config import catalog
from harness.controller.matrix.cases import Topic
from harness.controller.matrix.scenarios import Scenario
from harness.controller.matrix.select import select
from harness.protocol.cells import AXES, DEFAULT_VARIANT

_MOST_IN_FULL = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--cases", action="store_true", help="show every case in full, however many a scenario has")


def main(options: argparse.Namespace) -> int:
    scenarios = [_describe(catalog.load_scenario(name)) for name in catalog.scenario_folders()]
    axes = {axis: catalog.group_values(axis) for axis in AXES}
    axes["variant"] = list(dict.fromkeys([DEFAULT_VARIANT, *(name for each in scenarios for name in each["variants"])]))
    if options.json:
        print(json.dumps({"format": 1, "scenarios": scenarios, "axes": axes}, indent=2))
        return 0
    for scenario in scenarios:
        print(f"{scenario['name']}: {scenario['summary']} ({scenario['cells']} cells)")
        (_print_cases if options.cases or len(scenario["cases"]) <= _MOST_IN_FULL else _print_names)(scenario["cases"])
        print()
    axes["variant"] = [DEFAULT_VARIANT, "and those of the cases"]
    for axis, values in axes.items():
        print(f"{axis + ':':<11}{', '.join(values)}")
    return 0


def _print_cases(cases: list[dict[str, Any]]) -> None:
    for case in cases:
        print(f"  case {case['name']}: {case['title']}")
        print(f"    broken:        {case['broken']['variant']}")
        print(f"    fixes:         {', '.join(case['fixes']) or 'none'}")
        print(f"    failed advice: {', '.join(case['failed_advice']) or 'none'}")


def _print_names(cases: list[dict[str, Any]]) -> None:
    print(f"  {len(cases)} cases, which `harness list --cases` shows in full")
    for topic in get_args(Topic):
        if names := ", ".join(case["name"] for case in cases if case["topic"] == topic):
            print(
                textwrap.fill(
                    names,
                    100,
                    initial_indent=f"  {topic + ':':<13}",
                    subsequent_indent=" " * 15,
                    break_on_hyphens=False,
                )
            )


def _describe(scenario: Scenario) -> dict[str, Any]:
    return {
        "name": scenario.name,
        "summary": scenario.file.summary,
        "framework": scenario.file.framework,
        "folder": str(scenario.folder),
        "cells": len(select(scenario, {})),
        "variants": list(scenario.variants),
        "cases": [{"name": name, **to_builtins(case)} for name, case in scenario.cases.items()],
    }
