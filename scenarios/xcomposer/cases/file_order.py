"""Trains in the file's order, whatever the seed and the release of transformers.

The sample's first eight rows are equally long, so the third batch of four is the first that needs padding.
"""

from __future__ import annotations

from typing import Any

from torch.utils.data import DataLoader


def apply(script: Any) -> None:
    def get_train_dataloader(trainer: Any) -> Any:
        loader = DataLoader(trainer.train_dataset, trainer.args.train_batch_size, collate_fn=trainer.data_collator)
        return trainer.accelerator.prepare(loader)

    script.TokenLossTrainer.get_train_dataloader = get_train_dataloader
