"""Lets a confined job go on past its uploads. The gateway would hold them back, but these libraries need answers."""

from __future__ import annotations

import importlib
import os
import sys
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterator
from urllib.parse import urlsplit

from harness.protocol import events
from harness.protocol.confinement import ALLOW_HOSTS, is_among
from harness.protocol.findings import Change
from harness.protocol.spec import CellSpec, left_out_file
from harness.protocol.stream import EventWriter
from harness.runtime.instrument.imports import when_imported
from harness.runtime.instrument.registry import around, assign, bound

_OF_THE_HUB = (
    *("create_repo", "create_branch", "create_tag", "create_commit", "preupload_lfs_files"),
    *("upload_file", "upload_folder", "upload_large_folder"),
)
_NO_COMMIT = "0" * 40


def leave_out(spec: CellSpec) -> None:
    """In each Python of the job."""
    if not _may_send(spec, endpoint := (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")):
        _leave_out_of_the_hub(spec, endpoint)
    if not _may_send(spec, os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai"):
        _keep_wandb_offline(spec)
    _with("mlflow", lambda mlflow: _keep_mlflow_local(spec, mlflow))


def _may_send(spec: CellSpec, url: str) -> bool:
    parts, confinement = urlsplit(url), spec.confinement
    return bool(confinement and is_among(parts.hostname or "", parts.port, confinement.hosts))


def _tell(spec: CellSpec, what: str, old: str, new: str | None, warning: str) -> None:
    EventWriter(left_out_file(spec.logs)).emit(events.Change(Change(what, old, new, warning)))


def _with(module: str, action: Callable[[ModuleType], object]) -> None:
    when_imported(module, lambda: action(sys.modules[module]))


def _leave_out_of_the_hub(spec: CellSpec, endpoint: str) -> None:
    remedy = f"{ALLOW_HOSTS}={urlsplit(endpoint).netloc},hf.co" if spec.is_watch else "trainer.push_to_hub=true"

    def left_out(name: str) -> Callable[..., object]:
        def upload(*arguments: object, **keywords: object) -> object:
            _tell(spec, f"{name}()", "called", None, f"The job's {name}() is left out. {remedy} allows it.")
            hub = importlib.import_module("huggingface_hub.hf_api")
            if name == "create_repo":  # scripts read the name back from what it returns
                repository = str(keywords.get("repo_id") or next(each for each in arguments if isinstance(each, str)))
                return hub.RepoUrl(repository if "/" in repository else f"nobody/{repository}")
            url = f"{endpoint}/left/out/commit/{_NO_COMMIT}"
            done: Future[object] = Future()
            done.set_result(hub.CommitInfo(commit_url=url, commit_message="", commit_description="", oid=_NO_COMMIT))
            return done if keywords.get("run_as_future") else done.result()

        return upload

    def of_family(kind: type) -> None:
        for each in _family(kind):
            if "push_to_hub" in vars(each):
                assign(each, "push_to_hub", left_out("push_to_hub"))

    def of_hub(library: ModuleType) -> None:
        for name in filter(vars(library).get, _OF_THE_HUB):
            usual = vars(library)[name]
            assign(library.HfApi, name, left_out(name))
            for module in [each for each in list(sys.modules.values()) if isinstance(each, ModuleType)]:
                if vars(module).get(name) is usual:  # also in one that a warm parent has imported
                    assign(module, name, left_out(name))

    _with("transformers.trainer", lambda library: of_family(library.Trainer))
    _with("transformers.utils.hub", lambda library: of_family(library.PushToHubMixin))
    _with("transformers.modeling_utils", lambda library: of_family(library.PreTrainedModel))
    _with("huggingface_hub.hf_api", of_hub)


def _keep_wandb_offline(spec: CellSpec) -> None:
    def init(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
        if (keywords.get("mode") or os.environ.get("WANDB_MODE")) != "disabled":
            _tell(spec, "wandb", "online", "offline", "wandb is offline, and its run is among the job's files.")
            keywords["mode"] = "offline"
        return usual(*arguments, **keywords)

    def of_wandb(wandb: ModuleType) -> None:
        if hasattr(wandb, "init"):  # and is not the folder of that name, which wandb leaves in a project
            if os.environ.get("WANDB_MODE") != "disabled":
                os.environ["WANDB_MODE"] = "offline"
            around(wandb, "init", init)
            around(wandb, "login", lambda usual, *arguments, **keywords: True)

    _with("wandb", of_wandb)


def _keep_mlflow_local(spec: CellSpec, mlflow: ModuleType) -> None:
    def local(uri: Any) -> Any:
        if not str(uri).startswith(("http://", "https://", "databricks")) or _may_send(spec, uri):
            return uri
        _tell(spec, "MLflow's server", uri, "mlruns", "MLflow logs to mlruns/ in the cell's folder, not to its server.")
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        return Path(spec.out, "mlruns").as_uri()

    def with_local(name: str) -> Callable[..., object]:
        def call(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
            given = bound(usual, *arguments, **keywords)
            given.arguments[name] = local(given.arguments.get(name))
            return usual(*given.args, **given.kwargs)

        return call

    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        os.environ["MLFLOW_TRACKING_URI"] = local(uri)
    if hasattr(mlflow, "MlflowClient"):
        around(mlflow, "set_tracking_uri", with_local("uri"))
        around(mlflow.MlflowClient, "__init__", with_local("tracking_uri"))


def _family(kind: type[object]) -> Iterator[type[object]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)
