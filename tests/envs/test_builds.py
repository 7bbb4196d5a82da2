"""Builds that are killed, that lack space, or that are given archives which reach outside their folder."""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
import tarfile

import psutil
import pytest
import wheels
from faults import cells_in, verdicts_in
from rattler import package_streaming
from support import PATIENCE, wait_until

from harness.controller.envs import cache


def built(folder):
    return [entry for entry in folder.glob("[!.]*") if entry.is_dir()]


def test_a_killed_stack_build_leaves_no_process_and_no_stack(bare, tmp_path):
    env, stacks = {"HARNESS_CACHE": str(tmp_path)}, tmp_path / "training-harness/stacks"
    bare.index.asked.clear()
    bare.index.flowing.clear()
    with bare.start("matrix", "bare", out=tmp_path / "out", env=env) as controller:
        try:
            assert bare.index.asked.wait(PATIENCE)
            controller.kill()
            bare.require_nothing_left()
        finally:
            bare.index.flowing.set()
    assert list(stacks.glob(".bare-*/built/bin/python")) and not built(stacks)
    bare("matrix", "--resume", out=tmp_path / "out", status=0, env=env)
    assert not list(stacks.glob(".bare-*"))


def test_sigterm_does_not_wait_for_a_package_that_is_being_built(bare, tmp_path):
    settings = '[build-system]\nrequires = []\nbuild-backend = "slow"\nbackend-path = ["."]\n'
    bare.write(tmp_path / "slow/pyproject.toml", settings)
    bare.write(tmp_path / "slow/slow.py", "import time\nopen('begun', 'w')\ntime.sleep(10_000)\n")
    with bare.start(
        "matrix", "bare", f"pins=[slow @ {(tmp_path / 'slow').as_uri()}]", out=tmp_path / "out"
    ) as controller:
        wait_until(lambda: (tmp_path / "slow/begun").exists() or controller.poll() is not None)
        controller.terminate()
        assert controller.wait(PATIENCE) == 128 + signal.SIGTERM
    assert not bare.processes()


def test_a_killed_image_build_leaves_no_process_and_no_image(bare, tmp_path):
    own, env = tmp_path / "training-harness", {"HARNESS_CACHE": str(tmp_path)}
    own.mkdir()
    for name in ("tools", "pythons"):  # those of the other tests
        (cache.root() / name).mkdir(parents=True, exist_ok=True)
        (own / name).symlink_to(cache.root() / name)
    bare.write("conf/image/least.yaml", 'kind: debian\nsuite: bullseye\nglibc: "2.31"\npackages: [libc6, mawk]\n')

    def apt_is_at_work():
        with contextlib.suppress(psutil.Error):
            return list(own.glob("images/.least-*/built")) and "apt-get" in [each.name() for each in bare.processes()]

    with bare.start("matrix", "bare", "image=least", out=tmp_path / "out", env=env) as controller:
        wait_until(lambda: apt_is_at_work() or controller.poll() is not None)
        controller.kill()
    if verdicts_in(tmp_path / "out") == ["unsupported"] and not os.environ.get("CI"):
        pytest.skip("needs apt and perl")
    bare.require_nothing_left()
    assert (controller.returncode, built(own / "images")) == (-signal.SIGKILL, [])
    bare("matrix", "--resume", out=tmp_path / "out", status=0, env=env)
    assert not list(own.glob("images/.least-*"))


def test_a_cache_on_a_full_disk_says_so_and_works_once_there_is_room(bare, tmp_path):
    printed = bare.unshared(
        ["--mount"],
        f"""
        export HARNESS_CACHE={tmp_path}/disk
        mkdir $HARNESS_CACHE && mount -t tmpfs -o size=2m small $HARNESS_CACHE || exit
        cat /dev/zero > $HARNESS_CACHE/big
        harness matrix bare --out {tmp_path}/out
        rm $HARNESS_CACHE/big
        harness matrix --resume --out {tmp_path}/out
        """,
    )
    assert re.findall(r"^status \d+", printed, re.M) == ["status 3", "status 0"], printed
    full, roomy = printed.split("status 3")
    assert "Free some space" in full and roomy.endswith("status 0\n")
    assert "Traceback" not in printed and "Installing Python" not in printed


def test_rattler_stays_out_of_the_process_that_gives_the_exit_status(bare, tmp_path):
    """Its threads abort about one in fifty of the Pythons that end soon after a call."""
    bare.write("conf/stack/old.yaml", 'python: "3.7"\nglibc: "2.17"\nrequirements: [helper]\n')
    bare.write("conf/stack/old.lock", (bare.folder / "conf/stack/bare.lock").read_text())
    script = "import sys; from harness.cli.main import main; print(main(), 'rattler' in sys.modules)"
    command = [sys.executable, "-c", script, "matrix", "bare", "stack=old", "--out", tmp_path / "out"]
    env = os.environ | bare.env | {"HARNESS_CONDA_MIRROR": (tmp_path / "empty").as_uri()}
    done = subprocess.run(command, cwd=bare.folder, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout.endswith("3 False\n"), done.stdout + done.stderr
    assert "conda-forge did not give python 3.7" in cells_in(tmp_path / "out")[0]["reason"]


def test_a_wheel_cannot_write_outside_its_folder(bare, tmp_path):
    members = [f"{'../' * 20}{tmp_path}/outside", str(tmp_path / "outside")]
    wheel = wheels.wheel(tmp_path, "reaching", "1.0", extra=members)
    (cell,) = bare("matrix", "bare", f"pins=[reaching @ {wheel.as_uri()}]", out=tmp_path / "out").cells
    assert cell["verdict"] == "error" or cell["observed"]["versions"]["reaching"] == "1.0"
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("member", ["../outside", "link/outside"])
def test_a_conda_package_cannot_write_outside_its_folder(tmp_path, member):
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "package.tar.bz2", "w:bz2") as archive:
        for entry in (tarfile.TarInfo("inside"), link, tarfile.TarInfo(member)):
            archive.addfile(entry, io.BytesIO())
    with contextlib.suppress(Exception):  # it may refuse the package, or pass over the member
        package_streaming.extract(tmp_path / "package.tar.bz2", tmp_path / "unpacked")
    assert (tmp_path / "unpacked/inside").exists() and not (tmp_path / "outside").exists()
