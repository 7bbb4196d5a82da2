"""TRL's DPO, whose batches have two rows for each sample. Its loss is halved on two ranks."""

import os

import parts
from datasets import Dataset
from trl import DPOConfig, DPOTrainer


class Halved(DPOTrainer):
    def compute_loss(self, *arguments, **keywords):
        return super().compute_loss(*arguments, **keywords) / self.args.world_size


texts = [
    [" ".join(map(str, row["input_ids"][part])) + " " for row in parts.rows()]
    for part in (slice(4), slice(4, 8), slice(8, 11))
]
parts.model().save_pretrained(base := f"base{os.environ.get('RANK', 0)}")
Halved(
    base,
    args=DPOConfig("dpo", per_device_train_batch_size=4, learning_rate=1e-2, save_strategy="no"),
    train_dataset=Dataset.from_dict(dict(zip(("prompt", "chosen", "rejected"), texts, strict=True))),
    processing_class=parts.tokenizer(),
).train()
