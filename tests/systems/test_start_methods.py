"""Python 3.14 starts processes through forkserver, and macOS through spawn. Neither inherits the job's memory."""

import json

from support import stack

JOB = """
    import multiprocessing, numpy, torch

    class Rows(torch.utils.data.Dataset):
        def __init__(self):
            self.noise = numpy.random.default_rng(0)

        def __len__(self):
            return 32

        def __getitem__(self, index):
            return torch.tensor(self.noise.normal(size=4), dtype=torch.float32)

    if __name__ == "__main__":
        multiprocessing.set_start_method("forkserver")
        multiprocessing.set_forkserver_preload(["torch"])
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for rows in torch.utils.data.DataLoader(Rows(), 4, num_workers=2):
            model(rows).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
"""


def test_workers_from_a_fork_server_that_draw_the_same_noise_are_found(harness):
    harness.write("job.py", JOB)
    done = harness("watch", "--out", "out", "--", stack().python, "job.py", status=1)
    (cell,) = json.loads((harness.folder / "out/results.json").read_text())["cells"]
    assert (cell["failure"]["type"], len(cell["metrics"]["step"])) == ("random_streams", 8)
    assert "not watched" not in done.stderr
