"""Each function of the harness that a watched job reaches fails in turn, and the job ends as it does alone."""

import os
import subprocess
from pathlib import Path

import pytest
from support import stack

from harness import paths
from harness.controller.config.watch import plan_watch
from harness.controller.envs.prepare import entry_script
from harness.controller.runner import attached, folders, watch
from harness.controller.runner.history import History
from harness.protocol import events, gaps
from harness.runtime.process.supervise import injection


def of_the_job(run):
    said = [line for line in (run / "stderr").read_text().splitlines() if not line.startswith("harness: not watched")]
    files = {file.name: file.read_bytes() for file in (run / "job").iterdir()}
    return (run / "status").read_text(), (run / "stdout").read_text(), said, files


def outcome(run):
    unwatched = None if gaps.sees_all(run / "watch/.scratch") else "a gap"
    end = events.CommandExit(0, None, True, True, unwatched)
    return attached.outcome_of(run / "watch/logs", History.of_events(run / "watch/logs", [end]))


@pytest.mark.parametrize("share", ["1/24", pytest.param("1/1", marks=pytest.mark.slow)])
def test_the_job_outlives_an_error_anywhere(tmp_path, share):
    spec = watch.spec_of(plan_watch([], ["true"]), tmp_path / "template")
    variables = os.environ | {"PYTHONPATH": str(entry_script(print).parent), "OMP_NUM_THREADS": "1"}
    with folders.laid_out(spec):
        injection.variables(spec, paths.PACKAGE, {})
        driver = Path(__file__).with_name("injecting.py")
        subprocess.run([stack().python, driver, spec.out, tmp_path / "runs", share], env=variables, check=True)
    alone, watched = tmp_path / "runs/alone", tmp_path / "runs/watched"
    assert of_the_job(alone)[0] == "5"
    assert (of_the_job(watched), outcome(watched).is_clean) == (of_the_job(alone), True)
    runs = [each.parent for each in tmp_path.glob("runs/*/injected")]
    print(len(runs), "errors were injected")
    assert len(runs) > 1000 // int(share.partition("/")[2])
    assert [run.name for run in runs if of_the_job(run) != of_the_job(alone)] == []
    assert [run.name for run in runs if outcome(run).failure] == []
    # A schedule's curve is tried at positions that it may refuse, so an error there is no gap.
    told = [run for run in runs if "curves.py" not in run.name]
    assert [run.name for run in told if (run / "stderr").read_text().count("harness:") != 1] == []
