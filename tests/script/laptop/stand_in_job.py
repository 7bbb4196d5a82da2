"""For probes that install a package in their own process, where one interpreter answers many tests."""

import json
import traceback
import types

changes = []


def job(**script):
    spec = types.SimpleNamespace(ranks=1, nodes=1, in_matrix=True, pretends_gpu=False)
    return types.SimpleNamespace(
        config={"script": script},
        device="cpu",
        rank=0,
        spec=spec,
        events=types.SimpleNamespace(emit=id),
        change=lambda *change: changes.append(change),
    )


def report(checks):
    """Prints what each check raised, or null."""
    failures = {}
    for name, check in checks.items():
        try:
            check()
            failures[name] = None
        except Exception:
            failures[name] = traceback.format_exc()
    print(json.dumps(failures))
