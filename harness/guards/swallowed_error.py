"""An error ends the training, and the job catches it and exits 0.

A retry that then trains does not trip it, and nor does one batch that is skipped. An exception that is raised to leave
the loop is no error. That is `StopIteration`, a class of your own, or one that a library offers for others to raise,
such as Optuna's `TrialPruned`. It does count if it is raised because of a real error.

In a loop with no Trainer, the guard follows errors from the first backward pass on. It cannot look under a debugger or
a profiler. Outside a matrix it stops after the first steps, since it slows Python down. Before Python 3.11, it looks
inside a function only in a matrix, since that keeps deleted variables alive.

```diff
 import torch

 class Converged(Exception):
     pass

 torch.manual_seed(0)
 model, batches = torch.nn.Linear(4, 1), list(torch.randn(6, 8, 4))
-batches[3] = batches[3][:, :3]
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 try:
     for step, x in enumerate(batches):
         loss = torch.nn.functional.mse_loss(model(x), x[:, :1])  # reported here
         optimizer.zero_grad()
         loss.backward()
         optimizer.step()
         if step == 4:
             raise Converged
 except Exception:
     print("done")
```
"""

from __future__ import annotations

from harness.guards.base import Guard, not_checked
from harness.runtime.events.steps import JobEnded
from harness.runtime.instrument.events import on


class SwallowedError(Guard):
    priority = -8

    @on(JobEnded)
    def judge(self, event: JobEnded) -> None:
        if error := self.activity.error:
            self.fault(
                f"Training ended in {error.text}. The job caught that, took no further step, and exited 0. "
                "Mend the error, or let it end the job.",
                error.where,
                error.step,
            )
        elif self.activity.lost_track:
            self.cannot_look(not_checked(self.activity.lost_track))
        else:
            self.held()
