"""A project whose cell runs shell commands. All that is mounted, served or forbidden is so in the test's namespaces."""

import json
import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import yaml
from support import ALONE, PATIENCE, require

AS_A_USER = "unshare --map-user=1234 --map-group=1234"
FORBID = "echo 0 > /proc/sys/user/max_user_namespaces; echo 0 > /proc/sys/user/max_mnt_namespaces"
PYTHON = shlex.quote(sys.executable)
WRITTEN = {"rank0.txt", "temporary.txt", "data/renamed/c.txt"}  # by the job itself
USERS_FILES = (
    *(
        "keep.txt",
        "notes.txt",
        "gone.txt",
        "old/a/b.txt",
        "data/moved/c.txt",
        "disk/under.txt",
        "runs/earlier/results.json",
    ),
    *("out/checkpoint-900/weights", "open/checkpoint-900/weights"),
)


def contents(folder):
    found = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not name.startswith("runs/first")}


def in_a_namespace(script, folder, variables, kinds=("--map-root-user",)):
    command = ["unshare", "--mount", *kinds]
    require(subprocess.run([*command, "true"], capture_output=True).returncode == 0, "namespaces")
    variables = os.environ | ALONE | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": PATIENCE}
    return subprocess.run([*command, "sh", "-ec", script], cwd=folder, env=variables, **pipes).stdout


class Project:
    """A working folder that holds its cells' folders, with a scenario of the user's own."""

    def __init__(self, bare, home):
        self.home, self.folder = home, home / "my, project:1"
        self.out = self.folder / "runs/first"
        self.variables = bare.env | {"HF_HOME": str(home / "hub"), "TORCH_HOME": str(home / "torch")}
        for name in USERS_FILES:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text("mine")
        subprocess.run(["cp", "-r", "conf", "scenarios", self.folder], cwd=bare.folder, check=True)
        self.configure(commands=str(home / "commands"))
        (self.folder / "scenarios/bare/job.py").write_text(Path(__file__).with_name("confined_job.py").read_text())

    def configure(self, **keys):
        file = self.folder / "scenarios/bare/scenario.yaml"
        scenario = yaml.safe_load(file.read_text())
        scenario["config"] |= keys
        file.write_text(yaml.safe_dump(scenario))

    def run(self, commands, words="precision=fp32", first=":", user="", then=":", **how):
        """Each line of `commands` must succeed in each cell. No mount may get out."""
        (self.home / "commands").write_text(commands)
        self.before = contents(self.folder)
        harness = f"{user} {PYTHON} -m harness matrix bare --out runs/first {words}"
        mounts = "cat /proc/self/mountinfo"
        script = f"{first}; mount --make-rshared /; {mounts} > ../mounts; {harness} || :; {mounts} | cmp - ../mounts"
        self.printed = in_a_namespace(f"{script}; {then}; echo ended", self.folder, self.variables, **how)
        assert self.printed.endswith("ended\n") and (self.out / "results.json").exists(), self.printed
        self.results = json.loads((self.out / "results.json").read_text())["cells"]
        self.result, self.cell = self.results[0], self.out / self.results[0]["dir"]

    def check(self, really_written=None):
        for result in self.results:
            log = (self.out / result["dir"] / "logs/rank0.log").read_text()
            assert (result["verdict"], result["metrics"].get("failed")) == ("passed", []), result["reason"] + log
        assert contents(self.folder) == self.before | (really_written or {})
        self.check_tidiness()

    def check_tidiness(self):
        assert not list(self.cell.glob(".*"))
        for mode in (path.lstat().st_mode for path in (self.cell / "files").rglob("*")):
            assert stat.S_ISREG(mode) or stat.S_ISLNK(mode) or (stat.S_ISDIR(mode) and mode & 0o700 == 0o700)
