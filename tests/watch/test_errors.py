"""What a caught error does to the loop around it, as the script's source tells."""

import pytest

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
