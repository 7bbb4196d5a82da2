"""What `save_pretrained` or a Trainer has saved does not load back to the weights that were trained.

It trips if the folder lacks trained weights, or holds or loads back other values. It also trips on an adapter whose
base draws its head at random. A save in another dtype does not trip it, and nor does an adapter alone. The guard reads
a Trainer's first checkpoint at once. It reads other saves when the job has ended, so that its outputs are complete.

It compares a save with the model that was saved, so averaged weights that you pass as `state_dict=` look like a fault.
Turn the guard off for those. It cannot check prompt tuning, FSDP's first version, or weights that a job keeps in a
file of its own. Under Paddle it sees `save_model` alone.

```diff
 import torch
 import transformers

 torch.manual_seed(0)
 config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2)
 model = transformers.GPT2LMHeadModel(config)
 wrapped = torch.nn.DataParallel(model)
 optimizer = torch.optim.AdamW(model.parameters())
 for tokens in torch.randint(2, 32, (4, 8, 10)):
     optimizer.zero_grad()
     model(input_ids=tokens, labels=tokens).loss.backward()
     optimizer.step()
-model.save_pretrained("model", state_dict=wrapped.state_dict())  # reported here
+model.save_pretrained("model")
```
"""

from __future__ import annotations

from pathlib import Path

from harness.guards.base import Guard, not_checked, not_needed, some
from harness.runtime.events.folders import CheckpointWritten, FolderSaved
from harness.runtime.events.steps import JobEnded, TrainingBegan
from harness.runtime.instrument.boundary import caught
from harness.runtime.instrument.events import on
from harness.runtime.watch.lines import own_line
from harness.runtime.watch.saves import NOT_IN_BASE, Check, UnreadableSave
from harness.runtime.watch.subscriber import Subscriber


class Reload(Guard):
    priority = -10

    @staticmethod
    def needs_under_torch() -> tuple[type[Subscriber], ...]:
        from harness.runtime.watch.torch.save_hooks import SaveHooks
        from harness.runtime.watch.torch.unloaded import Unloaded

        return SaveHooks, Unloaded

    def begin(self) -> None:
        self._waiting: dict[Path, tuple[Check, str | None, int]] = {}
        self._has_read = False
        self._first_step = self._earlier_steps = 0

    @on(TrainingBegan)
    def count_from(self, event: TrainingBegan) -> None:
        self._first_step, self._earlier_steps = event.first_step, self.activity.steps

    @on(FolderSaved)
    def expect(self, event: FolderSaved) -> None:
        saved, step = event.folder.absolute(), self._first_step + self.activity.steps - self._earlier_steps
        self._waiting = {folder: each for folder, each in self._waiting.items() if folder != saved and folder.exists()}
        if event.check:
            self._waiting[saved] = event.check, own_line(), step

    @on(CheckpointWritten)
    def read_at_once(self, event: CheckpointWritten) -> None:
        self._read(event.folder, event.check)

    @on(JobEnded)
    def read_the_rest(self, event: JobEnded) -> None:
        if not (self.activity.steps and self.activity.is_main()):
            return
        while self._waiting:
            folder, save = self._waiting.popitem()
            self._read(folder, *save)
        if not self._has_read:
            by_hand = not_needed("the job saves in a way that `saving` checks")
            self.cannot_look(by_hand if self.activity.has_saved else not_checked("no save was seen"))

    def _read(self, folder: Path, check: Check, where: str | None = None, step: int | None = None) -> None:
        self._has_read = True
        try:
            faults = check(folder)
        except UnreadableSave as reason:
            self.cannot_look(not_checked(str(reason)))
            return
        except Exception as error:  # the other saves may still be readable
            self.cannot_look(not_checked(f"reading the save failed with {caught(error, self.name)}"))
            return
        described = "; ".join(f"{kind}: {some(names)}" for kind, names in faults.items() if names)
        if faults.get(NOT_IN_BASE):
            message = (
                f"{folder} loads back as another model: {described}. The base's checkpoint lacks those weights, so "
                "from_pretrained draws them at random each time. Add their layers to modules_to_save."
            )
            self.fault(message, where, step)
        elif described:
            message = (
                f"{folder} does not load back to what was trained: {described}. Usual causes: a save under ZeRO-3 or "
                "FSDP that did not gather the weights, a trained layer that an adapter leaves out, a wrapper's prefix "
                "in the names, or a head that is saved as tied."
            )
            self.fault(message, where, step)
        else:
            self.held()
