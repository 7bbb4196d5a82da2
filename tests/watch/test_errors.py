"""What a caught error does to the loop around it, as the script's source tells."""

import concurrent.futures
import json
import queue

import pytest

from harness.runtime.watch.activity import is_deliberate
from harness.runtime.watch.errors import effect_of

SOURCES = {
    "try:\n for x in y:\n  STEP\n  ERROR\nexcept Exception: pass": "ends",
    "for x in y:\n try:\n  STEP\n  ERROR\n except Exception: break": "ends",
    "for x in y:\n try:\n  STEP\n  ERROR\n except Exception: sys.exit()": "ends",
    "for x in y:\n STEP\n try:\n  ERROR\n except KeyError: pass": "ends",
    "with suppress(Exception):\n for x in y:\n  STEP\n  ERROR": "ends",
    "for x in y:\n try:\n  STEP\n  ERROR\n except OSError: continue": "skips",
    "for x in y:\n STEP\n try:\n  ERROR\n except OSError: pass": "none",
    "for x in y:\n STEP\ntry:\n ERROR\nexcept Exception: pass": "none",
}


@pytest.mark.parametrize(("source", "effect"), SOURCES.items())
def test_only_an_error_that_costs_steps_counts(tmp_path, source, effect):
    (tmp_path / "train.py").write_text(source)
    step, error = (source[: source.index(word)].count("\n") + 1 for word in ("STEP", "ERROR"))
    assert effect_of(str(tmp_path / "train.py"), step, error, frozenset(["OSError", "Exception"])) == effect


class Own(RuntimeError):
    pass


def fails_to_stop():
    try:
        int("")
    except ValueError:
        raise Own from None


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("raise Own", True),
        ("next(iter([]))", True),
        ("raise concurrent.futures.CancelledError", True),
        ("raise RuntimeError('Stop')", False),
        ("fails_to_stop()", False),
        ("json.loads('')", False),
        ("queue.Queue().get_nowait()", False),
        ("queue.SimpleQueue().get_nowait()", False),
    ],
)
def test_an_exit_is_told_from_an_error_by_who_raises_it(statement, expected):
    with pytest.raises(Exception) as raised:
        exec(statement, {"concurrent": concurrent, "json": json, "queue": queue} | globals())
    assert is_deliberate(raised.value, raised.tb) == expected
