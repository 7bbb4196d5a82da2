"""A job exits 0 with no step taken, and is not one that only predicts.

It trips if a job takes no step though it made an optimizer or ran a backward pass, and if a script never calls a model.
A job that calls a model in training mode and makes no optimizer gets a note.

```diff
 import torch

 torch.manual_seed(0)
 model, rows = torch.nn.Linear(4, 1), torch.randn(48, 4)
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
-for x in torch.utils.data.DataLoader(rows, batch_size=64, drop_last=True):
+for x in torch.utils.data.DataLoader(rows, batch_size=8, drop_last=True):
     optimizer.zero_grad()
     torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
     optimizer.step()
```
"""

from __future__ import annotations

from harness.guards.base import Guard
from harness.runtime.events.steps import JobEnded
from harness.runtime.instrument.events import on


class NoTraining(Guard):
    priority = -9

    @on(JobEnded)
    def judge(self, event: JobEnded) -> None:
        activity = self.activity
        if not activity.is_main() or activity.why_steps_are_unseen():  # a script may leave all its work to one rank
            return
        only_predicts = activity.has_called_a_model and not (activity.meant_to_train or activity.backward_passes)
        if activity.steps or (only_predicts and activity.has_predicted):
            self.held()
        elif only_predicts:
            self.note(
                "The job called a model in training mode, and made no optimizer. It counts as a job that predicts. "
                "If it was meant to train, it ended too early."
            )
        elif activity.backward_passes:
            self._report(
                f"ran {activity.backward_passes} backward passes, and never updated a weight",
                "optimizer.step() is never called, or it waits for more batches than there are",
            )
        elif activity.meant_to_train:
            self._report(
                "made an optimizer, and ended before its first step",
                "an exit on the way, an empty loader, an error that was caught, or a checkpoint that is already final",
            )
        else:
            self._report(
                "neither trained a torch model nor predicted with one",
                "an exit on the way, a main() that is never called, or work that is left to another process",
            )

    def _report(self, what: str, causes: str) -> None:
        self.fault(f"The job exited 0, but it {what}. Usual causes: {causes}.")
