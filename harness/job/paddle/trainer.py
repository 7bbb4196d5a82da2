"""paddlenlp's Trainer, made to run the cell that was asked for and to prove it."""

from __future__ import annotations

import math
import random
from typing import Any, Iterator, Sequence

import paddle
import paddlenlp.trainer
from paddlenlp.utils.env import PADDLE_WEIGHTS_NAME

from harness.errors import InputError
from harness.job.paddle import batches
from harness.runtime.integrations.paddle.reporter import Reporter
from harness.runtime.process.rank import checkpoints
from harness.runtime.process.rank.context import Job
from harness.runtime.process.rank.paddle.session import wait_for_ranks


class Trainer(paddlenlp.trainer.Trainer):
    """Takes the job, then Trainer's own keyword arguments. `train()` goes on from the last checkpoint if asked to.

    A step's examples are the same at any number of ranks. Given each example's length in `lengths`, they are alike in
    length. A training set that has `set_epoch(epoch)` is told of each epoch.
    """

    def __init__(self, job: Job, lengths: Sequence[int] | None = None, **arguments: Any) -> None:
        self.job, self._lengths = job, lengths
        super().__init__(**arguments)
        self._reporter = Reporter(job, self)
        self.add_callback(_Repairs(job))
        self.add_callback(self._reporter)

    def get_train_dataloader(self) -> Any:
        if isinstance(self.train_dataset, paddle.io.IterableDataset):
            return super().get_train_dataloader()
        return paddle.io.DataLoader(
            self.train_dataset,
            batch_sampler=_Sampler(self, self._lengths),
            collate_fn=self.data_collator,
            num_workers=self.args.dataloader_num_workers,
        )

    def train(self, resume_from_checkpoint: Any = None, **arguments: Any) -> Any:
        if self.args.max_steps <= 0 and not isinstance(self.train_dataset, paddle.io.IterableDataset):
            # Trainer rounds down, perhaps to no step at all.
            self.args.max_steps = math.ceil(_Sampler(self).steps * self.args.num_train_epochs)
        latest = checkpoints.prepare_resume(self.job)
        wait_for_ranks()  # as wherever one rank may be far behind: the next collective would time out
        if latest is None or checkpoints.step_of(latest) < self.args.max_steps:
            with self._reporter.noting_errors():
                return super().train(
                    str(latest) if latest else resume_from_checkpoint or self.args.resume_from_checkpoint, **arguments
                )
        if checkpoints.step_of(latest) > self.args.max_steps:
            raise InputError(f"The run is to take {self.args.max_steps} steps, but is already at {latest.name}.")
        # Resumed from the checkpoint of its last step, Trainer would take one more.
        self.model.set_state_dict(paddle.load(str(latest / PADDLE_WEIGHTS_NAME)))
        self.state = paddlenlp.trainer.TrainerState.load_from_json(str(latest / "trainer_state.json"))
        self.job.phase("finish")
        return None

    def save_model(self, *arguments: Any, **keywords: Any) -> None:
        super().save_model(*arguments, **keywords)
        wait_for_ranks()

    def evaluation_loop(self, dataloader: Any, description: str, *arguments: Any, **keywords: Any) -> Any:
        wait_for_ranks()
        self.job.phase("predict" if description == "Prediction" else "evaluate")
        output = super().evaluation_loop(dataloader, description, *arguments, **keywords)
        # Callbacks hear nothing of `predict`, which has a loss too if its rows have labels.
        for name in output.metrics.keys() & {"eval_loss", "test_loss"}:
            self._reporter.check_evaluation(self.state.global_step, output.metrics[name])
        self.job.phase("save" if self.control.should_save else "train" if self.is_in_train else "finish")
        return output


class _Repairs(paddlenlp.trainer.TrainerCallback):
    def __init__(self, job: Job) -> None:
        self._job = job

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Trainer gives every rank the same dropout, and restores it only while it replays the batches of a resumed run.
        paddle.seed(random.Random(f"{args.seed} {state.global_step} {self._job.rank}").getrandbits(31))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # As transformers does. Without it, a trip at the job's end would find no checkpoint.
        control.should_save |= state.global_step >= state.max_steps and args.save_strategy.value == "steps"


class _Sampler(paddle.io.BatchSampler):
    """This rank's batches, from the step that the trainer has reached to the end of that epoch."""

    def __init__(self, trainer: Trainer, lengths: Sequence[int] | None = None) -> None:
        self._trainer, self._lengths = trainer, lengths
        self.batch_size = trainer.args.per_device_train_batch_size
        self._global_size = self.batch_size * trainer.args.gradient_accumulation_steps * trainer.job.ranks
        self.steps = batches.steps_per_epoch(len(trainer.train_dataset), self._global_size)

    def __len__(self) -> int:
        return self.steps * self._trainer.args.gradient_accumulation_steps

    def __iter__(self) -> Iterator[list[int]]:
        trainer, examples = self._trainer, self._trainer.train_dataset
        epoch, done = divmod(trainer.state.global_step, self.steps)
        if hasattr(examples, "set_epoch"):
            examples.set_epoch(epoch)
        whole = batches.global_batches(len(examples), self._global_size, trainer.args.seed, epoch, self._lengths)
        return iter(batches.micro_batches(whole[done:], self.batch_size, trainer.job.rank, trainer.job.ranks))
