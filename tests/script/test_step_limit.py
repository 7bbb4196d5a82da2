"""Under a step limit every kind of loop ends, and the script goes on as if it had been shorter."""

import json
import subprocess

from support import stack

from harness.runtime.emulate import loop_ends

JOB = """
    import contextlib, sys, torch

    torch.manual_seed(0)
    short, a = len(sys.argv) > 1, torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)])
    b = torch.optim.SGD(a.parameters(), lr=0.1)

    @torch.compile(backend="eager", fullgraph=True)
    def c(d):
        for _, e in enumerate(a):
            d = e(d)
        return d

    def f(d):
        b.zero_grad()
        return c(d).square().mean()

    def g():
        with contextlib.ExitStack() as h:
            h.callback(print, "left")
            for _ in range(1 if short else 9):
                for d in torch.utils.data.DataLoader(torch.ones(6 if short else 99, 4), 2):
                    f(d).backward()
                    b.step()
                print("tail")

    g()
    for _ in range(3 if short else 99):
        f(torch.ones(2, 4)).backward()
        b.step()
    i = 0
    while True:
        f(torch.ones(2, 4)).backward()
        b.step()
        i += 1
        if short and i == 3:
            break
    print(i, c(torch.ones(2, 4)).sum().item().hex(), torch._dynamo.utils.counters["stats"]["unique_graphs"])
"""


def test_loops_end_whatever_their_names_and_the_compiler_does_not_notice(harness):
    harness.write("job.py", JOB)
    cut = harness("watch", "train.max_steps=3", "--out", "out", "--", stack().python, "job.py", status=0)
    short = subprocess.check_output([stack().python, "job.py", "short"], cwd=harness.folder, text=True)
    assert cut.stdout.startswith(short) and short.startswith("tail\nleft\n3 0x")
    (cell,) = json.loads((harness.folder / "out/results.json").read_text())["cells"]
    assert len(cell["metrics"]["step"]) == 9


def test_a_function_that_numba_may_compile_keeps_its_bytecode():
    loop = "    for i in range(n):\n        abs(i)\n"
    text = f"from numba import njit as x\n@x\ndef a(n):\n{loop}def b(n):\n{loop}x(b)\ndef c(n):\n{loop}"
    ours, usual = (
        [each.co_code for each in code.co_consts if hasattr(each, "co_code")]
        for code in (loop_ends.compiled(text, "job.py"), compile(text, "job.py", "exec"))
    )
    assert [one == other for one, other in zip(ours, usual, strict=True)] == [True, True, False]
