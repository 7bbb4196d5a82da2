"""The two losses, kept apart so that each can be watched."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import paddle
from paddle.nn.functional import cross_entropy

from harness.job.paddle import Trainer

NAMES = ("mlm_loss", "order_loss")


class PretrainingTrainer(Trainer):
    """Each pair weighs the same, however many of its tokens are masked. A batch then gives one loss at any split."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, compute_metrics=_means, **keywords)
        self._unlogged: list[Any] = []
        self._journal = self.job.out / "losses.jsonl"

    def compute_loss(self, model: Any, inputs: dict[str, Any], return_outputs: bool = False) -> Any:
        words, order = model(inputs["input_ids"], inputs["token_type_ids"], masked_positions=inputs["masked_positions"])
        of_tokens = cross_entropy(words.astype("float32"), inputs["masked_ids"], reduction="none").flatten()
        of_order = cross_entropy(order.astype("float32"), inputs["labels"], reduction="none").flatten()
        of_pairs = paddle.stack([(inputs["shares"] * of_tokens).sum(1), of_order], axis=1)
        loss = of_pairs.sum(1).mean()
        if return_outputs:
            return loss, (loss, of_pairs)
        self._unlogged.append(of_pairs.detach().mean(0))
        return loss

    def log(self, logs: dict[str, Any], **keywords: Any) -> None:
        if "loss" in logs:
            means, self._unlogged = paddle.stack(self._unlogged).mean(0), []
            if self.job.ranks > 1:
                paddle.distributed.all_reduce(means)
            losses = dict(zip(NAMES, (means / self.job.ranks).tolist()))
            logs.update(losses)
            if self.job.is_main:
                with self._journal.open("a") as file:
                    file.write(json.dumps({"step": self.state.global_step, **losses}) + "\n")
        super().log(logs, **keywords)

    def curves(self) -> dict[str, list[float]]:
        """From a file, which outlives an interruption. Of a step that was taken twice, the later counts."""
        steps = {}
        for line in self._journal.read_text().splitlines() if self._journal.exists() else ():
            with contextlib.suppress(ValueError):  # cut short by a kill
                entry = json.loads(line)
                steps[entry["step"]] = entry
        return {name: [steps[step][name] for step in sorted(steps) if step <= self.state.global_step] for name in NAMES}

    def held_out_losses(self) -> dict[str, float]:
        metrics = self.evaluate()
        return {f"eval_{name}": metrics[f"eval_{name}"] for name in NAMES}


def _means(output: Any) -> dict[str, float]:
    return dict(zip(NAMES, output.predictions.mean(0).tolist()))
