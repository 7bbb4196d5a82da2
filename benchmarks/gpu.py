"""`lora` and `predict` on one GPU, in the active environment, against the fastest that the field has."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks._texts import write_corpus
from benchmarks.lora import require_same_losses
from benchmarks.measure import Bench, Line, environment_of
from benchmarks.predict import write_rows
from harness.controller.envs import machine
from harness.protocol.events import Phase, Step

STEPS, WARM_STEPS = 16, 9
# Each way of the baseline, with the module that it needs.
WAYS = {"plain": "peft", "liger": "liger_kernel", "unsloth": "unsloth"}
LLAMA_1B = {
    **{"vocab_size": 128_256, "hidden_size": 2048, "intermediate_size": 8192},
    **{"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8},
}


@dataclass(frozen=True)
class Work:
    device: str
    sizes: dict[str, int]
    batch_size: int = 8
    length: int = 2048
    prompts: int = 256
    new_tokens: int = 64


def measure(bench: Bench) -> Iterator[Line]:
    """One round, so that `nox -s gpu` stays short."""
    if machine.has_nvidia_driver():
        yield from compare(bench, Work("cuda", LLAMA_1B))
    else:
        yield Line("lora and predict on a GPU", [], note="This machine has no NVIDIA GPU.")


def compare(bench: Bench, work: Work, stack: str = "current") -> Iterator[Line]:
    model = bench.folder / "llama"
    bench.baseline("random_llama.py", model, json.dumps(work.sizes), stack=stack, device=work.device)
    cell = [f"model.path={model}", "precision=bf16", f"device={work.device}", f"stack={stack}"]
    cell += [f"python={environment_of(stack).python}"] * (stack == "current")
    yield from _lora(bench, work, model, cell, stack)
    yield _predict(bench, work, model, cell, stack)


def _lora(bench: Bench, work: Work, model: Path, cell: list[str], stack: str) -> Iterator[Line]:
    corpus = write_corpus(bench.folder / "corpus.txt", 2 * STEPS * work.batch_size * work.length)
    keys = [f"data.train={corpus}", "data.holdout=0", f"data.max_length={work.length}", f"train.max_steps={STEPS}"]
    keys += [f"train.batch_size={work.batch_size}", "train.lr=5e-5", "trainer.lr_scheduler_type=linear"]
    run = bench.harness("run", "lora", *cell, *keys)
    ours = _step_seconds([event.time for event in run.events(Step)])
    peak = run.cells[0]["metrics"].get("peak_gpu_memory_mb")
    yield Line(
        "lora in bf16, tokens a second", [work.batch_size * work.length / ours], "", note=f"Its peak: {peak} MB."
    )
    sizes = [str(each) for each in (work.batch_size, work.length, STEPS)]
    for way, module in WAYS.items():
        name = f"lora in bf16, speed against the {way} baseline"
        if environment_of(stack).missing([module]):
            yield Line(name, [], note=f"The environment has no {module}.")
            continue
        try:
            theirs = bench.baseline(
                "plain_lora.py", way, model, corpus, "bf16", *sizes, stack=stack, device=work.device
            )
        except RuntimeError as error:  # on a smaller card, plain Trainer has no room for the logits
            yield Line(name, [], note=f"It failed: {str(error).strip().splitlines()[-1][:200]}")
            continue
        require_same_losses(run, theirs, 3e-2)
        note = f"Its peak: {theirs['peak_gpu_memory_mb']} MB."
        yield Line(name, [_step_seconds(theirs["time"]) / ours], at_least=1, note=note)


def _predict(bench: Bench, work: Work, model: Path, cell: list[str], stack: str) -> Line:
    rows = write_rows(bench, work.prompts)
    run = bench.harness("run", "predict", *cell, f"data.eval={rows}", f"generate.max_new_tokens={work.new_tokens}")
    ours = sum(end.time - start.time for start, end in itertools.pairwise(run.events(Phase)) if start.name == "predict")
    theirs = bench.baseline("continuous_predict.py", model, rows, str(work.new_tokens), stack=stack, device=work.device)
    if theirs["answers"] != work.prompts:
        raise RuntimeError(f"Continuous batching answered {theirs['answers']} of {work.prompts} prompts.")
    return Line("predict in bf16, speed against continuous batching", [theirs["seconds"] / ours], at_least=1)


def _step_seconds(times: list[float]) -> float:
    return (times[-1] - times[WARM_STEPS - 1]) / (STEPS - WARM_STEPS)
