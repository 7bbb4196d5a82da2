"""Logs as people paste them, against the built-in cases."""

import html
import io
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.traceback import Frame, Stack, Trace, Traceback

from harness.controller.matrix.cases import Context
from harness.controller.reports.explanations import known_scenarios
from harness.protocol.results import Failure
from harness.tools.explain.evidence import of_failure, readings
from harness.tools.explain.ranking import rank

SITE = "/home/ana/miniconda3/envs/finetuning/lib/python3.10/site-packages"
LINEAR = ("torch/nn/modules/linear.py", "forward", "return F.linear(input, self.weight, self.bias)")
CONV = ("torch/nn/modules/conv.py", "_conv_forward", "return F.conv2d(input, weight, bias)")
REPLICAS = ("torch/nn/parallel/data_parallel.py", "forward", "outputs = self.parallel_apply(replicas, inputs)")
ADAPTER = ("peft/tuners/lora.py", "forward", "result += self.lora_B(self.lora_A(x))")
ENGINE = ("deepspeed/runtime/engine.py", "forward", "loss = self.module(*inputs, **kwargs)")
ATTENTION = ("internlm/model.py", "forward", "states = self.wqkv(hidden)")
HALF = "RuntimeError: expected scalar type Half but found Float"
BFLOAT = "RuntimeError: expected scalar type Float but found BFloat16"


def traceback(error, *frames):
    body = [f'  File "{SITE}/{file}", line 114, in {function}\n    {source}' for file, function, source in frames]
    return "\n".join(["Traceback (most recent call last):", *body, error])


def found(text):
    return [(match.name, match.confidence) for match in rank(known_scenarios(), readings(text))]


def each_line(form):
    return lambda text: "\n".join(form(line) for line in text.splitlines())


def hard_wrap(width):
    return each_line(lambda line: "\n".join(line[start : start + width] for start in range(0, len(line), width)))


OTHER_RANK = '[rank1]:   File "/work/other.py", line 3, in wait'
FORMS = {
    "as it is": str,
    "torchrun": each_line("[default0]:[rank0]: {}".format),
    "pdsh": each_line("node1: {}".format),
    "srun": each_line(" 0: {}".format),
    "mpirun": each_line("[1,0]<stderr>:{}".format),
    "CI": each_line("2024-05-01T10:00:00.1234567Z {}".format),
    "interleaved": each_line(lambda line: f"[rank0]: {line}\n{OTHER_RANK}"),
    "colours": each_line(lambda line: "\x1b[1;31m" + line.replace(" ", "\x1b[0m \x1b[35m")),
    "colours without their escape": each_line(lambda line: line.replace(" ", "[0m [35m")),
    "progress bars": each_line("\r 10%|█         | 1/10 [00:01<00:09,  1.00s/it]{}\r".format),
    "no indentation": each_line(str.strip),
    "windows": lambda text: text.replace("/", "\\").replace("\n", "\r\n"),
    "quoted": lambda text: each_line("> > {}".format)(f"```python\n{text}\n```"),
    "html": html.escape,
    "one line": lambda text: text.replace("\n", " "),
    "chinese": lambda text: f"多卡训练时报错如下：{text}，请问怎么解决？单卡没有问题。",
    "word wrap": each_line(lambda line: textwrap.fill(line, 48, break_long_words=False, break_on_hyphens=False)),
    "terminal wrap": hard_wrap(80),
    "narrow terminal": hard_wrap(47),
}
LOGS = {"lora": "half-float", "xcomposer": "float-bfloat16", "predict": "cache-race", "ernie-tiny": "double-free"}


@pytest.mark.parametrize("form", FORMS)
def test_the_dtype_errors_are_told_apart_in_any_form(form):
    assert found(FORMS[form](traceback(HALF, REPLICAS, ADAPTER, LINEAR))) == [("half-float", "likely")]
    assert found(FORMS[form](traceback(BFLOAT, ENGINE, ATTENTION, LINEAR))) == [("float-bfloat16", "likely")]
    assert found(FORMS[form](traceback(HALF, CONV))) == []


@pytest.mark.parametrize("form", FORMS)
def test_each_reports_own_log_finds_its_case_first(outside, form):
    for log, case in LOGS.items():
        assert found(FORMS[form]((outside / "logs" / f"{log}.log").read_text()))[0][0] == case


def test_each_reports_message_finds_its_case():
    cases = {name: case for scenario in known_scenarios() for name, case in scenario.cases.items()}
    for name, case in cases.items():
        assert case.report.message or case.reported_as or case.context != Context() or case.signature.frames, (
            f"nothing can find {name}"
        )
        if case.report.message:
            launch = "torchrun train.py\n" * (name == "ddp-buffer-inplace")  # alone, its words have likelier causes
            first = cases[found(launch + case.report.message)[0][0]]
            assert first.report.message == case.report.message, name


@pytest.mark.parametrize(
    ("words", "case"),
    [
        ("expected m1 and m2 to have the same dtype, but got: c10::Half != float", "half-float"),
        ("mat1 and mat2 must have the same dtype, but got Half and Float", "half-float"),
        ("expected mat1 and mat2 to have the same dtype, but got: float != c10::BFloat16", "float-bfloat16"),
    ],
)
def test_newer_wordings_with_no_traceback_are_possible(words, case):
    assert found(f"RuntimeError: {words}") == [(case, "possible")]


def test_richs_boxes_wherever_they_break_a_path(tmp_path):
    def boxed(width, *frames):
        for file, _, source in frames:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_text(f"a = 1\nb = 2\n{source}\nc = 3\nd = 4\ne = 5\n")
        stack = Stack(*HALF.split(": "), frames=[Frame(str(tmp_path / file), 3, name) for file, name, _ in frames])
        console = Console(file=io.StringIO(), width=width, force_terminal=True)
        console.print(Traceback(Trace([stack]), width=width))
        return console.file.getvalue()

    for width in range(len(str(tmp_path)) + 20, len(str(tmp_path)) + 50):
        assert found(boxed(width, ADAPTER, LINEAR)) == [("half-float", "likely")], width
        assert found(boxed(width, CONV)) == [], width


@pytest.mark.parametrize(
    "text",
    [
        "",
        traceback("RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 9x2)", REPLICAS, ADAPTER, LINEAR),
        traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", ENGINE, ATTENTION, LINEAR),
        traceback("FileNotFoundError: [Errno 2] No such file or directory: 'train.json'", ("a.py", "main", "open(p)")),
        traceback("KeyError: 'labels'", ("transformers/trainer.py", "train", "step()")),
        traceback("ValueError: all input arrays must have the same shape", ("plot.py", "draw", "np.stack(curves)")),
        "Training completed.\nSegmentation fault (core dumped)",
        "SIGSEGV at step 3: Rank 0 died of SIGSEGV.",
        "clinfo\n*** Error in `./kernel_test': double free or corruption (out): 0x01d4 ***\nAborted (core dumped)",
        "OSError: [Errno 98] Address already in use\nuvicorn could not start.",
        "npm run build\nKilled",
        "The web page hangs when I save my profile.",
        "{'label_smoothing_factor': 0.0, 'packing': True, 'dataloader_num_workers': 4, 'lr_scheduler_type': 'cosine'}",
        "The loss went down, and the gradient norm too.\n{'loss': 2.1, 'grad_norm': 0.9, 'epoch': 1.0}",
    ],
)
def test_other_failures_find_nothing(text):
    assert found(text) == []


def test_the_same_words_in_another_layer_of_the_same_engine_are_not_claimed():
    assert found(traceback(HALF, REPLICAS, CONV)) == [("half-float", "possible")]


def test_a_name_from_the_cause_decides_between_two_causes_of_one_error():
    error = "FileNotFoundError: [Errno 2] No such file or directory: '/c/cache-0a1b_00003_of_00004.arrow'"
    assert [name for name, _ in found(error)] == ["cache-race", "cleared-cache"]
    assert found(f"I call dataset.cleanup_cache_files() first.\n{error}")[0][0] == "cleared-cache"


def test_a_hang_is_known_by_where_it_stands():
    frames = [
        ("trainer.py", "train", "x"),
        ("dataloader_iter.py", "__next__", "x"),
        ("dataloader_iter.py", "_thread_loop", "x"),
    ]
    assert found("\n".join(f"    {name} (paddle/{file}:7)" for file, name, _ in frames)) == [
        ("reader-hang", "possible")
    ]
    assert found(traceback("KeyError: 3", *frames)) == []


def test_a_guard_is_known_by_its_name_and_words():
    words = "Non-finite weights in 4 trainable tensors, first lora_A."
    for head in ("harness.worker.guards.GuardTripped", "unexpected: guard non_finite at step 2"):
        assert ("half-float", "possible") in found(f"{head}: {words}")
    assert found(f"GuardTripped: {words}\nguard my_own at step 2: {words}") == []


def test_a_crash_counts_only_in_its_phase():
    def names(phase):
        failure = Failure("crash", "SIGSEGV", "Rank 0 died of SIGSEGV.", phase=phase)
        return [match.name for match in rank(known_scenarios(), [of_failure(failure)])]

    assert (names("exit"), names("train")) == (["double-free"], [])


RESIZED = (
    "size mismatch for {}model.embed_tokens.weight: copying a param with shape torch.Size([32002, 4096]) from "
    "checkpoint, the shape in current model is torch.Size([32000, 4096])."
)
TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(OpType={}) ran for 1800000 milliseconds"


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        (RESIZED.format(""), ["old-vocab-size"]),
        (RESIZED.format("base_model.model."), ["adapter-resized-base"]),
        (
            "Assertion `srcIndex < srcSelectDimSize` failed.\nRuntimeError: CUDA error: device-side assert triggered",
            ["token-id-out-of-range", "label-out-of-range"],
        ),
        (
            "Assertion `t >= 0 && t < n_classes` failed.\nRuntimeError: CUDA error: device-side assert triggered",
            ["label-out-of-range", "token-id-out-of-range"],
        ),
        ("Running tokenizer on dataset\n" + TIMEOUT.format("ALLREDUCE"), ["preprocess-timeout"]),
        (
            "Saving model checkpoint with FSDP\n" + TIMEOUT.format("_ALLGATHER_BASE"),
            ["save-on-rank0-hang", "preprocess-timeout"],
        ),
        (
            "AssertionError: No inf checks were recorded for this optimizer.\n" + TIMEOUT.format("ALLREDUCE"),
            ["no-inf-checks"],
        ),
        ("ValueError: Cannot handle batch sizes > 1 i", ["classifier-no-pad-id"]),
        (traceback("", ("accelerate/accelerator.py", "no_sync", "with context():")), ["zero-no-sync"]),
        (traceback("KeyError: 3", ("accelerate/accelerator.py", "no_sync", "with context():")), []),
        ("With my IterableDataset and 4 workers I see each sample duplicated.", ["iterable-worker-duplicates"]),
    ],
)
def test_what_else_a_log_shows_decides(text, cases):
    assert [name for name, _ in found(text)] == cases


@given(st.text(), st.text())
def test_no_text_around_a_traceback_hides_it(before, after):
    assert found(f"{before}\n{traceback(HALF, REPLICAS, ADAPTER, LINEAR)}\n{after}")[0] == ("half-float", "likely")
