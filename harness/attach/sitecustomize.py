"""Python runs this as it starts, from PYTHONPATH. Until a framework is imported it does next to nothing.

Any Python below the command may read this file, so it keeps to the syntax of old ones.
"""

# mypy: allow-untyped-defs, allow-untyped-calls

import os
import sys

_FRAMEWORKS = ("torch", "paddle")
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_mark = None  # by which supervise/strangers.py knows this process


def _harness():
    """Loaded from its folder, so that nothing else that lies beside it gets on the path."""
    import importlib.util

    if "harness.attach.process" not in sys.modules and _is_another(importlib.util.find_spec("harness")):
        raise ImportError("the job has a module of its own named harness")
    if "harness" not in sys.modules:
        file = os.path.join(_FOLDER, "package", "harness", "__init__.py")
        spec = importlib.util.spec_from_file_location("harness", file)
        sys.modules["harness"] = importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
    return importlib.import_module("harness.attach.process")


def _is_another(spec):
    if spec is None or spec.submodule_search_locations is None:
        return spec is not None
    names = [name for folder in spec.submodule_search_locations for name in os.listdir(folder)]
    return "attach" not in names and any(name.endswith(".py") for name in names)


def _quietly(function):
    try:
        getattr(_harness(), function)()
    except Exception as error:
        _give_up(error)


def _give_up(error):
    """As protocol/gaps.py does."""
    reason = type(error).__name__ + ": " + " ".join(str(error).split())[:200]
    line = "harness: not watched: process " + str(os.getpid()) + ", for " + reason + ". The job goes on.\n"
    try:
        os.unlink(os.path.join(_FOLDER, "..", "all-seen"))
        os.write(2, line.encode("utf-8", "backslashreplace"))
    except OSError:
        pass


class _Finder:
    has_attached = False

    def find_spec(self, name, path=None, target=None):
        """It stays on the list of finders, since Python is going through that."""
        if self.has_attached or name not in _FRAMEWORKS:
            return None
        import importlib.util

        self.has_attached = True
        _set_mark()
        _quietly("attach")
        return importlib.util.find_spec(name)


def _set_mark():
    global _mark
    try:
        import mmap

        with open(os.path.join(_FOLDER, "sitecustomize.py"), "rb") as file:
            _mark = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except Exception as error:
        _give_up(error)


def _at_exit():
    if hasattr(sys, "last_value") or "harness.attach.process" in sys.modules:
        _quietly("finish")


def _begin():
    import atexit

    try:
        open(os.path.join(_FOLDER, "..", "started-python"), "a").close()
    except OSError as error:
        _give_up(error)
        return
    atexit.register(_at_exit)
    if os.environ.get("HARNESS_ATTACH_AT_ONCE"):
        _quietly("start")
    sys.meta_path.insert(0, _Finder())


def _main():
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
    if sys.version_info >= (3, 8) and "HARNESS_ATTACH_SPEC" in os.environ:
        _begin()
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401 (the one that this one hides)
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _main()
