"""Two Trainers that share their arguments. With `evaluate`, neither trains."""

import sys

import parts
from transformers import Trainer, TrainingArguments

arguments = TrainingArguments("out", per_device_train_batch_size=4, max_steps=2, learning_rate=1e-3)
for _ in range(2):
    trainer = Trainer(parts.model(), arguments, train_dataset=parts.rows(), eval_dataset=parts.rows()[:8])
    if "evaluate" not in sys.argv:
        trainer.train()
    trainer.evaluate()
