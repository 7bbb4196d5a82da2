"""The outcome of a command whose Pythons attached themselves. Any number may have, and only some of them train."""

from dataclasses import replace
from pathlib import Path

from harness.controller.matrix.outcomes import Outcome
from harness.controller.runner import causes, collect, folders
from harness.controller.runner.history import History
from harness.protocol import events
from harness.protocol.findings import Finding, GuardState
from harness.protocol.results import Failure
from harness.protocol.spec import attached_events, log_file

OF_THE_ENDING = ("no_training", "swallowed_error")  # guards that judge an exit status of 0
_OF_RANKS = ("rank_drift", "same_samples")
_END_BYTES = 2000


def outcome_of(logs: Path, parent: History) -> Outcome:
    """`parent` has the events of the process that started the command."""
    end = parent.last(events.CommandExit)
    assert end
    found = sorted(map(History.of_attached, attached_events(logs)), key=lambda each: each.started)
    found = [each for each in found if not each.last(events.Replaced)]
    trained = [each for each in found if each.trains]
    # A failed probe for a package, or a process that only prepares data, says nothing of a training that went well.
    counted = found if end.status != 0 or not trained else trained
    for each in counted:
        # What was not seen may well have trained, and a record that breaks off is no sign of a kill.
        each.is_ended |= bool(end.unwatched)
        idle = OF_THE_ENDING if end.status != 0 else ("no_training",) * bool(trained or end.unwatched)
        each.findings = [pair for pair in each.findings if pair[0].value.guard not in idle]
    ranks = _first_of_each_rank(trained or [each for each in counted if each.observed.dtype] or counted)
    if not ranks:
        outcome = Outcome(observed=(parent.observed,))
    else:
        outcome = collect.outcome_of(ranks, [each for each in counted if each not in ranks])
    outcome = replace(outcome, changes=(*parent.changes, *outcome.changes), is_script=True)
    if (outcome.observed[0].ranks or 1) > len(ranks) == 1 and parent.last(events.Start) is None:
        elsewhere = GuardState("not checked", "the other ranks are on other nodes")
        outcome = replace(outcome, guards=outcome.guards | dict.fromkeys(_OF_RANKS, elsewhere))
    if outcome.failure and outcome.failure.type == "ended" and (end.status or 0) < 0:
        ending = _ending(end, logs)
        return replace(outcome, failure=replace(outcome.failure, type=ending.type, message=ending.message))
    if outcome.failure or outcome.unsupported:
        return outcome
    if end.status != 0:
        return replace(outcome, failure=_ending(end, logs))
    if end.unwatched:
        stops = (event.what for each in found if (event := each.last(events.Unwatched)) and event.is_total)
        why = next((f"Not watched: {what}." for what in stops), f"Not all of the job was watched: {end.unwatched}.")
        return replace(outcome, unsupported=why)
    if not any(each.trains or each.observed.dtype for each in found):
        message = _nothing_seen(end)
        finding, failure = Finding("no_training", "fault", None, message), Failure("guard", "no_training", message)
        return replace(outcome, findings=(finding,), failure=replace(failure, phase="exit"))
    return outcome


def _nothing_seen(end: events.CommandExit) -> str:
    if end.started_framework:
        return "The command exited 0, but none of its processes trained a model or predicted with one."
    if end.started_python:
        return "The command exited 0, but none of its Pythons imported torch or Paddle, so there was nothing to watch."
    return "The command started no Python, or only one that cannot be watched: under -I, -E or -S, or in a container."


def _first_of_each_rank(found: list[History]) -> list[History]:
    firsts = {each.rank: each for each in reversed(found)}
    return [firsts[rank] for rank in sorted(firsts)]


def _ending(end: events.CommandExit, logs: Path) -> Failure:
    if end.status is None:
        return Failure(
            "hang", "hang", f"No progress for {end.silence or 0:.0f} s, outside any training.", phase="setup"
        )
    said = " ".join(folders.end_of(log_file(logs, 0), _END_BYTES).strip().splitlines()[-1:])
    if end.status < 0:
        name = causes.signal_name(-end.status)
        return Failure("crash", name, f"The command died of {name}. {said}".strip(), phase="exit")
    return Failure("crash", "exit", f"The command exited with status {end.status}. {said}".strip(), phase="exit")
