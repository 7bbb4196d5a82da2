"""On a GPU, steps wait to be read together. A crash must not lose them. Here the CPU's are made to wait likewise."""

import json

import pytest
from support import stack

JOB = """
    import os, sys, torch
    probe = next(each for name, each in sys.modules.items() if name.endswith("watch.torch.probe")).TorchProbe
    probe.waits_for_device = property(lambda _: True, lambda *_: None)
    if "failed" in sys.argv:
        probe.is_readable = lambda _: torch.cuda.current_stream().query()  # which raises here too
    torch.manual_seed(0)
    model, rank = torch.nn.Linear(4, 1), int(os.environ.get("RANK", 1))
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, rows in enumerate(torch.randn(20, 2, 8, 4), 1):
        if step == 14 and rank == 1:
            raise ValueError("the job's own")
        model(rows[rank] / (step != 11)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def cell_of(harness, *command, words=()):
    harness.write("job.py", JOB)
    done = harness(*command, "--out", "out", "--", stack().python, "job.py", *words, status=1)
    assert "not watched" not in done.text
    return json.loads((harness.folder / "out/results.json").read_text())["cells"][0]


@pytest.mark.parametrize("command", ["watch", "run script parallel=ddp"])
def test_the_steps_before_a_crash_explain_it(harness, command):
    failure = cell_of(harness, *command.split())["failure"]
    assert (failure["type"], failure["step"], failure["then"]) == ("non_finite", 11, "ValueError: the job's own")


def test_a_device_that_has_failed_does_not_hide_the_jobs_error(harness):
    cell = cell_of(harness, "watch", words=["failed"])
    assert (cell["failure"]["type"], cell["metrics"]["step"][-1]) == ("ValueError", 8)
