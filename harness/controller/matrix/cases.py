"""The contents of a case file, and what it expects of which cells."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from harness.controller.matrix import agreement
from harness.controller.matrix.signatures import Signature, check_patterns
from harness.protocol.cells import AXES, Cell
from harness.protocol.results import Role

Name = Annotated[str, Meta(pattern=r"^[\w-]+$")]
Topic = Literal["precision", "parallelism", "data", "checkpoints", "versions", "silent", "other"]
FOLDER_KEY = "script.folder"
Values = str | tuple[str, ...]


class Slice(Struct, frozen=True, forbid_unknown_fields=True):
    """One value or several for each axis. An axis that is left out does not move."""

    precision: Values = ()
    parallel: Values = ()
    image: Values = ()
    stack: Values = ()

    @property
    def selection(self) -> dict[str, list[str]]:
        named = {axis: getattr(self, axis, ()) for axis in AXES}
        return {axis: [given] if isinstance(given, str) else list(given) for axis, given in named.items() if given}


class Report(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    message: str | None = None
    url: str | None = None


class Fidelity(Struct, frozen=True, forbid_unknown_fields=True):
    match: Literal["exact", "same-cause"]
    trigger: Literal["reported", "reconstructed"]
    note: str = ""


class Failing(Slice, frozen=True):
    set: dict[str, Any] = {}  # what these cells need beyond the variant; the advice that is tried on them gets it too


class Broken(Struct, frozen=True, forbid_unknown_fields=True):
    variant: Name
    fails_in: Annotated[tuple[Failing, ...], Meta(min_length=1)]
    passes_in: tuple[Slice, ...] = ()
    set: dict[str, Any] = {}


class Advice(Struct, frozen=True, forbid_unknown_fields=True):
    """A change to the broken variant, tried in each cell where that fails."""

    advice: str
    set: dict[str, Any] = {}
    move: Slice = Slice()
    only: Slice = Slice()  # the broken cells that it is tried in, where not all


class FailedAdvice(Advice, frozen=True):
    signature: Signature | None = None  # where it only trades one failure for another


class Elsewhere(Struct, frozen=True, forbid_unknown_fields=True):
    """The words for a job that fails in this way under an engine that the case's own words are not about."""

    title: str
    cause: str


class Context(Struct, frozen=True, forbid_unknown_fields=True):
    """Regular expressions for what else a log shows, by which `harness explain` tells causes apart."""

    symptoms: tuple[str, ...] = ()  # words that this cause leads to, as do many others
    described_as: tuple[Annotated[tuple[str, ...], Meta(min_length=2)], ...] = ()  # words in one passage
    raised_in: tuple[str, ...] = ()  # its last frames, for a traceback that has lost its error
    needs: tuple[str, ...] = ()  # one of them, where the message is common outside training too
    clues: tuple[str, ...] = ()  # each makes this cause likelier than another of the same message
    against: tuple[str, ...] = ()  # each rules it out

    def __post_init__(self) -> None:
        check_patterns([*self.symptoms, *self.raised_in, *self.needs, *self.clues, *self.against])
        check_patterns(pattern for together in self.described_as for pattern in together)


class Case(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1]
    title: str
    report: Report
    cause: str
    signature: Signature
    fidelity: dict[str, Fidelity]
    broken: Broken
    fixes: dict[Name, Advice] = {}
    failed_advice: dict[Name, FailedAdvice] = {}
    extended: bool = False  # its cells are costly, and run only when asked for
    reported_as: tuple[str, ...] = ()  # regular expressions for other wordings, which `harness explain` knows it by
    elsewhere: Elsewhere | None = None
    topic: Topic = "other"
    context: Context = Context()
    question: str | None = None  # to which the answer is yes for this cause, and no for others of the same message
    not_reproduced: str | None = None  # why nobody has seen its script fail

    def __post_init__(self) -> None:
        check_patterns(self.reported_as)

    @property
    def has_own_script(self) -> bool:
        return FOLDER_KEY in self.broken.set

    @property
    def variants(self) -> list[tuple[str, dict[str, Any]]]:
        """Each variant's name and overrides."""
        advised = [*self.fixes.items(), *self.failed_advice.items()]
        return [(self.broken.variant, self.broken.set), *((name, self.broken.set | a.set) for name, a in advised)]


@dataclass(frozen=True)
class Expectation:
    """What must happen in a cell: the failure of `signature` or, with none, a clean pass."""

    role: Role = "correct"
    case: str | None = None
    signature: Signature | None = None
    fixes: tuple[Cell, ...] = ()  # the broken cells that must reproduce before a pass here means anything
    advice: str | None = None
    set: dict[str, Any] = field(default_factory=dict)
    known_with: tuple[str, ...] = ()  # in the user's own environment: the releases with which the case is known to fail
    reference: Cell | None = None  # in a case about agreement, the cell that this one must be compared with

    @property
    def needs(self) -> tuple[Cell, ...]:
        """The cells without which this one proves nothing."""
        return (*self.fixes, *([self.reference] if self.reference else []))


def expectations(name: str, case: Case, origin: Cell) -> dict[Cell, Expectation]:
    """Every cell that the case speaks of, the broken ones first."""
    start = replace(origin, variant=case.broken.variant)
    broken = {cell: where.set for where in case.broken.fails_in for cell in start.sweep(where.selection)}
    found = {cell: Expectation("broken", name, case.signature, set=own) for cell, own in broken.items()}
    for where in case.broken.passes_in:
        for cell in start.sweep(where.selection):
            found.setdefault(cell, Expectation("control", name))
    for variant, fix in case.fixes.items():
        for source, cell in _tried(variant, fix, broken):
            earlier = found[cell].fixes if cell in found else ()
            found[cell] = Expectation("fix", name, fixes=(*earlier, source), advice=fix.advice, set=broken[source])
    for variant, failed in case.failed_advice.items():
        signature = failed.signature or case.signature
        for source, cell in _tried(variant, failed, broken):
            found[cell] = Expectation("failed-advice", name, signature, advice=failed.advice, set=broken[source])
    if case.signature.kind == "guard" and case.signature.type == agreement.NAME:
        for cell, expectation in list(found.items()):
            if (reference := agreement.reference_of(cell)) != cell:
                found[cell] = replace(expectation, reference=reference)
                found.setdefault(reference, Expectation("control", name))
    return found


def _tried(variant: str, advice: Advice, broken: Iterable[Cell]) -> Iterator[tuple[Cell, Cell]]:
    for source in broken:
        if source.within(advice.only.selection):
            for cell in replace(source, variant=variant).sweep(advice.move.selection):
                yield source, cell
