"""A container's limits, as the kernel's files state them."""

import os
from pathlib import Path

import pytest

from harness.controller.envs import machine
from harness.controller.runner import memory
from harness.runtime.process.supervise import cgroups

V1 = {"cpu/job/cpu.cfs_period_us": "100000", "cpu/job/step/cpu.cfs_period_us": "100000"}


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """On a host of 64 cores, in the group job/step."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_OWN", tmp_path / "own")

    def write(files):
        for name, text in ({"own": "3:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/job/step"} | files).items():
            Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
            Path(tmp_path, name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"job/step/cpu.max": "max 100000"}, 64),
        ({"cpu.max": "400000 100000"}, 4),  # a container sees its own group as the root
        ({"job/cpu.max": "150000 100000", "job/step/cpu.max": "800000 100000"}, 2),
        ({"job/step/cpu.max": "10000 100000"}, 1),
        (V1 | {"cpu/job/cpu.cfs_quota_us": "300000", "cpu/job/step/cpu.cfs_quota_us": "-1"}, 3),
    ],
)
def test_a_quota_bounds_the_cores(limit, files, cores):
    limit(files)
    assert machine.cores() == cores


def test_the_memory_that_is_left_is_within_a_limit_above_us_and_the_cache_gives_way(limit):
    limit(
        {
            "job/memory.max": 100 << 20,
            "job/memory.current": 60 << 20,
            "job/memory.stat": f"anon 1\ninactive_file {15 << 20}\nactive_file {5 << 20}",
            "job/step/memory.max": "max",
        }
    )
    assert memory.available_mb() == 60
