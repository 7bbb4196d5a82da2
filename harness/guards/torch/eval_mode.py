"""An evaluation runs in training mode, or changes the model.

A model's calls count as an evaluation if they read a loader on which no backward pass follows, if the job ends before
another backward pass, or if the next steps neither repeat them nor train on their rows. The guard trips on:

- an evaluation with dropout or batch normalization in training mode;
- dropout that ignores the mode, such as `F.dropout(x, 0.1)` or an `nn.Dropout` that is made in `forward`;
- a call in evaluation mode that changes a norm's running statistics;
- an optimizer that steps on an evaluation's rows.

Rollouts, pseudo-labels, Monte Carlo dropout, a GAN's samples, `update_bn` and `F.dropout(x, p, training=True)` do not
trip it. It gives a note for a teacher with dropout, for a pass that may be meant to set the running statistics, and for
a buffer of your own that changes in evaluation mode. Dropout that ignores the mode is not seen in a compiled model, or
under a profiler.

```diff
 import torch
 from torch import nn
 from torch.utils.data import DataLoader

 torch.manual_seed(0)
 train_loader, val_loader = DataLoader(torch.randn(64, 4), 8), DataLoader(torch.randn(16, 4), 8)
 model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.1), nn.Linear(16, 4))
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for x in train_loader:
     optimizer.zero_grad()
     nn.functional.mse_loss(model(x), x).backward()
     optimizer.step()
+model.eval()
 with torch.no_grad():
     for x in val_loader:
         print(nn.functional.mse_loss(model(x), x))  # reported here
```
"""

from __future__ import annotations

import torch

from harness.guards.base import Guard, not_needed, some
from harness.runtime.events.loaders import BatchGiven, PassTrains
from harness.runtime.events.modes import Evaluated, ModeIgnored, TeacherCalled
from harness.runtime.events.steps import StepsWereSkipped
from harness.runtime.events.training import BackwardBegan, ModelCalled, OptimizerMade, UpdateEnded
from harness.runtime.instrument.events import on
from harness.runtime.integrations.torch.modes import FirstEvaluation
from harness.runtime.watch.lines import own_line, where
from harness.runtime.watch.torch import samplers
from harness.runtime.watch.torch.evaluations import Evaluations
from harness.runtime.watch.torch.models import unwrapped


class EvalMode(Guard):
    needs = (Evaluations, FirstEvaluation)
    unseen = not_needed("every call of a model that was seen served the training")

    def begin(self) -> None:
        self._backward: str | None = None
        self.start_training(None)

    @on(OptimizerMade)
    def start_training(self, event: object) -> None:
        self._optimizers: set[int] = set()  # that have stepped
        self._trained: set[int] = set()  # datasets
        self._has_trained = False  # in training mode
        self.start_step(event)

    @on(StepsWereSkipped)
    def start_step(self, event: object) -> None:
        self._modes: set[bool] = set()  # of the calls with gradients
        self._is_fed_apart = False  # by a loader that has not trained, and keeps its order

    @on(PassTrains)
    def pass_trains(self, event: PassTrains) -> None:
        self._trained.add(id(event.loader.dataset))

    @on(BatchGiven)
    def batch_given(self, event: BatchGiven) -> None:
        is_other = bool(self._trained) and id(event.loader.dataset) not in self._trained
        self._is_fed_apart = is_other and samplers.is_in_order(event.loader)

    @on(ModelCalled)
    def model_called(self, event: ModelCalled) -> None:
        is_training = unwrapped(event.model).training
        if torch.is_grad_enabled():
            self._modes.add(is_training)
        elif not is_training:
            self.held()

    @on(BackwardBegan)
    def backward_began(self, event: BackwardBegan) -> None:
        self._backward = own_line()

    @on(UpdateEnded)
    def updated(self, event: UpdateEnded) -> None:
        self._optimizers.add(id(event.optimizer))
        if self._modes == {True}:
            self._has_trained = True
        elif self._modes == {False} and self._has_trained and self._is_fed_apart:
            self.fault(
                "The optimizer steps during an evaluation, so the model is trained on the rows that are meant to test "
                "it. Leave out backward() and step() there, and use torch.no_grad().",
                self._backward,
            )
        self.start_step(event)

    @on(Evaluated)
    def evaluated(self, event: Evaluated) -> None:
        self.held()
        active, loader = event.active, event.run.loader() if event.run else None
        is_sampling = event.repeats_rows or (len(self._optimizers) > 1 and not event.run)  # the dropout, or a GAN
        if not active.names or is_sampling:
            return
        effect = (
            "its results are those of training, and its rows go into the running statistics"
            if active.keep_statistics
            else "dropout is on, and its results are random"
        ) + f": {some(active.names)}"
        reads_training_rows = loader is not None and id(loader.dataset) in self._trained
        may_set_statistics = active.keep_statistics and (reads_training_rows or event.follows_evaluation)
        if event.is_sure and event.is_trained and not may_set_statistics:
            remedy = "Call model.eval() first, and model.train() afterwards."
            self.fault(f"The model is evaluated in training mode, so {effect}. {remedy}", where(event.calls))
        else:
            what = f"The model is called in training mode, and no gradient follows, so {effect}."
            self.note(f"{what} If this is an evaluation, call model.eval() first.", where(event.calls))

    @on(TeacherCalled)
    def teacher_called(self, event: TeacherCalled) -> None:
        if event.active.draw:
            self.note(
                "This model is not trained, but runs in training mode, so dropout makes its outputs noisy: "
                f"{some(event.active.names)}. Unless that is meant, call its eval().",
                where(event.calls),
            )

    @on(ModeIgnored)
    def mode_ignored(self, event: ModeIgnored) -> None:
        if event.dropout:
            self.fault(
                f"This {event.dropout} drops values in evaluation mode too, so evaluation is random. Use an nn.Dropout "
                "that is made in __init__, or make the call depend on self.training.",
                where(event.calls),
            )
        elif event.statistics:
            self.fault(
                f"A call in evaluation mode changes {some(event.statistics)}, so the evaluation's rows leak into the "
                "model. Update running statistics only if self.training.",
                where(event.calls),
            )
        else:
            self.note(
                f"A call in evaluation mode changes {some(event.buffers)}. If those are running statistics, the "
                "evaluation's rows leak into the model: update them only if self.training.",
                where(event.calls),
            )
