"""What crosses a boundary, and what a throwaway copy can reach. Neither needs a framework."""

import subprocess
import sys
import textwrap

import pytest


def printed(code, folder):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_what_the_jobs_signal_handler_raises_reaches_the_job(tmp_path):
    code = """
        import functools, signal
        from harness.runtime.instrument.boundary import Boundary

        def preempted(why, *_):
            signal.signal(signal.SIGUSR1, signal.SIG_DFL)
            raise TimeoutError(why)

        signal.signal(signal.SIGUSR1, functools.partial(preempted, "preempted"))
        print(Boundary().call(lambda: 1 / 0))
        try:
            Boundary().call(lambda: signal.raise_signal(signal.SIGUSR1))
        except TimeoutError as error:
            print(error)
    """
    assert printed(code, tmp_path) == ["None", "preempted"]


@pytest.mark.parametrize(
    ("action", "answer"),
    [
        ("log.write('copy'), log.flush(), print('copy'), counts.append(1)", "ran"),
        ("open('kept', 'w')", "Failed"),
        ("ctypes.CDLL(None).creat(b'kept', 0o600)", "ran"),
        ("os.remove('kept')", "Refused"),
        ("socket.socket()", "Failed"),
        ("signal.raise_signal(signal.SIGTERM)", "ran"),
        ("ctypes.string_at(0)", "Refused"),
        ("shared.write(b'copy')", "Refused"),
        ("time.sleep(60)", "Refused"),
    ],
)
def test_a_copy_leaves_no_trace(tmp_path, action, answer):
    (tmp_path / "kept").write_text("kept")
    code = f"""
        import ctypes, mmap, os, random, signal, socket, time
        from harness.runtime.watch import copies

        copies.SECONDS = 1 if "sleep" in {action!r} else 30
        log, counts, state = open("log", "w"), [], random.getstate()
        shared = mmap.mmap(os.open("kept", os.O_RDWR), 0)
        signal.signal(signal.SIGTERM, lambda *_: os.chmod("kept", 0))
        try:
            print(copies.run(lambda: ({action}, random.getstate() == state and "ran")[-1]))
        except (copies.Failed, copies.Refused) as error:
            print(type(error).__name__)
        print(len(counts))
    """
    assert printed(code, tmp_path) == [answer, "0"]
    assert [(tmp_path / name).read_text() for name in ("kept", "log")] == ["kept", ""]
    assert (tmp_path / "kept").stat().st_mode & 0o400


def test_a_module_that_is_half_imported_is_acted_on_once_it_is_whole(tmp_path):
    (tmp_path / "outer.py").write_text("import inner\nlast = 'whole'")
    (tmp_path / "inner.py").write_text(
        "import sys\nfrom harness.runtime.instrument.imports import when_imported\n"
        "for _ in range(2): when_imported('outer', lambda: print(sys.modules['outer'].last))"
    )
    assert printed("import outer; print(type(outer.__spec__).__name__)", tmp_path) == ["whole", "whole", "ModuleSpec"]
