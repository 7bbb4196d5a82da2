"""Two nodes on loopback, each with its own `harness run`."""

import pytest
from support import PATIENCE, free_port


def two_nodes(harness, *words, out):
    words = [*words, "device=cpu", "parallel=ddp", "nodes.count=2", f"nodes.address=127.0.0.1:{free_port()}"]
    with harness.start("run", *words, "nodes.rank=1", out=out) as second:
        try:
            first = harness("run", *words, out=out)
            second.communicate(timeout=PATIENCE if first.status < 2 else 1)
        finally:
            second.kill()
    return first, second.returncode


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["lora", "ernie-tiny"])
def test_two_nodes_give_the_losses_of_one(harness, scenario):
    first, status = two_nodes(harness, scenario, "train.max_steps=3", out="two")
    assert (first.status, status) == (0, 0), first.text
    (cell,) = first.cells
    assert (cell["verdict"], cell["observed"]["ranks"]) == ("passed", 2)
    assert (first.out / "logs/launcher1.log").exists()
    words = ["variant=default", "precision=fp32", "parallel=ddp", "train.max_steps=3", "guards.agreement=false"]
    (one,) = harness("matrix", scenario, *words, out="one", status=0).cells
    assert cell["metrics"]["loss"] == one["metrics"]["loss"]


@pytest.mark.slow
def test_a_hang_across_nodes_shows_both_ranks_and_ends_both_nodes(project):
    first, status = two_nodes(project, "probe", "fault=deadlock", "watchdog.seconds=3", out="nodes")
    assert (first.status, status) == (1, 1)
    message = first.cells[0]["failure"]["message"]
    assert "in all_reduce" in message
    assert "in hold_the_gil" in message


@pytest.mark.slow
def test_a_script_on_two_nodes_is_confined_on_each_and_their_files_are_put_together(harness):
    script = """
        import os, torch
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(3):
            model(torch.randn(4, 2)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        open("shard" + os.environ["RANK"], "w").write("new")
    """
    harness.write("train.py", script)
    mine = [harness.write(f"shard{rank}", "mine") for rank in range(2)]
    first, status = two_nodes(harness, "script", "script.path=train.py", out="two")
    assert (first.status, status) == (0, 0) and "The network is open" in first.text, first.text
    assert [(file.read_text(), (first.out / "work" / file.name).read_text()) for file in mine] == [("mine", "new")] * 2
