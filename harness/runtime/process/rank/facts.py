"""Hands the observers' facts to the guards that read them."""

from __future__ import annotations

import contextlib
from typing import Iterator, Sequence

from harness.guards import old as guards
from harness.guards.ledger import Ledger
from harness.guards.old.base import CannotCheck, FactGuard, Problem
from harness.runtime.instrument.boundary import caught
from harness.runtime.watch.activity import Activity
from harness.runtime.watch.steps import Step


class FactReading:
    def __init__(self, ledger: Ledger, activity: Activity) -> None:
        self._ledger, self._activity = ledger, activity
        self._guards = [kind() for kind in guards.of_facts() if ledger.is_on(kind.name)]
        self._have_facts: set[str] = set()

    def after_step(self, step: Step) -> None:
        self._judge([share.facts for share in step.shares], step)

    def conclude(self, left_over: list[object], has_observers: bool) -> None:
        """What came after the last step is judged by each rank alone, since the others may have left."""
        if self._activity.failure:  # observers that have missed a part of the job may be wrong
            return
        self._judge([left_over], None)
        for guard in self._guards:
            with self._guarding(guard):
                if reason := self._activity.unseen.get(guard.name):
                    self._ledger.give_up([guard.name], reason)
                elif not has_observers:
                    raise CannotCheck("Paddle has no hooks through which to look")
                elif guard.name not in self._have_facts:
                    raise guard.without_facts
                elif problem := guard.at_end():
                    self._say(guard, problem, None)

    def _judge(self, facts: Sequence[Sequence[object]], step: Step | None) -> None:
        for guard in self._guards if any(facts) else ():
            own = [[fact for fact in rank if isinstance(fact, guard.reads)] for rank in facts]
            if any(own):
                self._have_facts.add(guard.name)
                with self._guarding(guard):
                    self._say(guard, guard.judge(own, step), step)

    def _say(self, guard: FactGuard, problem: Problem | None, step: Step | None) -> None:
        self._ledger.looked(guard.name, problem, step and step.number, step and step.where)  # type: ignore[arg-type]

    @contextlib.contextmanager
    def _guarding(self, guard: FactGuard) -> Iterator[None]:
        try:
            yield
        except CannotCheck as reason:
            self._ledger.could_not_look(guard.name, reason)
        except Exception as error:
            why = caught(error, guard.name)
            self._guards = [each for each in self._guards if each is not guard]
            self._ledger.give_up([guard.name], f"it failed with {why}")
