"""One job's events as they come: a bar in a terminal, lines in a log."""

from types import TracebackType

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.text import Text

from harness.controller.config.plan import Task
from harness.controller.reports.console import out, printable
from harness.protocol import events
from harness.protocol.events import Event

_SECONDS_BETWEEN_LINES = 1.0
NO_LOSS = "⟦⟧"


class LiveView:
    def __init__(self) -> None:
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=out,
            transient=True,
            disable=not out.is_terminal,
        )
        self._row = self._bar.add_task("starting", total=None)
        self._phase, self._count, self._values = "setup", "", ""
        self._total: int | None = None
        self._last_line = 0.0

    def __enter__(self) -> "LiveView":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if out.is_terminal:
            self._bar.stop()

    def follow(self, task: Task, event: Event) -> None:
        match event:
            case events.Start():
                self._bar.start()
            case events.Phase():
                self._phase = event.name
            case events.Progress() if event.done is not None:
                self._progress(event)
            case events.Step():
                self._step(event)
            case events.Observed() if event.value.dtype:
                out.print(f"Computing in {event.value.dtype} on {event.value.device}.")
            case events.Checkpoint():
                out.print(f"Saved checkpoint-{event.step}.")
            case events.Note():
                out.print(printable(event.text))
            case events.Change() if event.value.warning:
                out.print(printable(f"Changed: {event.value.warning}"), style="yellow")
            case events.Metrics() if scores := [name for name in event.value if name.startswith("eval_loss")]:
                out.print("  ".join(f"{name} {number(event.value[name])}" for name in scores))
            case events.Sample():
                _print_sample(event)
        self._bar.update(self._row, description=f"{self._phase} {self._count}  {self._values}".strip())

    def _progress(self, event: events.Progress) -> None:
        self._total = event.total
        self._count = f"{event.done}/{self._total}" if self._total else str(event.done)
        self._bar.update(self._row, completed=event.done, total=self._total)
        if self._phase != "train":
            self._line(event, f"{self._phase} {self._count}", event.done == self._total)

    def _step(self, event: events.Step) -> None:
        self._values = f"loss {number(event.loss)}  grad_norm {number(event.grad_norm)}"
        if event.skipped:
            self._values += "  (fp16 overflow: step skipped)"
        self._line(event, f"step {self._count}  {self._values}", event.step in (1, self._total))

    def _line(self, event: Event, text: str, always: bool) -> None:
        if not out.is_terminal and (always or event.time - self._last_line >= _SECONDS_BETWEEN_LINES):
            self._last_line = event.time
            out.print(text)


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 1000 else f"{value:.0f}"
    return "not finite" if value is None else str(value)


def _print_sample(event: events.Sample) -> None:
    out.print(f"\n{printable(event.title)}", style="bold")
    text = Text()
    for piece, carries_loss in event.pieces:
        text.append(
            printable(piece if carries_loss else NO_LOSS[0] + piece + NO_LOSS[1]), "" if carries_loss else "dim"
        )
    out.print(text)
