"""A subclass with its own __init__, training_step and compute_loss. The first argument chooses a fault."""

import sys

import parts
import torch
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

FAULT = sys.argv[1]


class Weighted(Seq2SeqTrainer):
    def __init__(self, weight, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.weight = weight

    def training_step(self, model, inputs, num_items_in_batch=None):
        if FAULT == "hang" and self.state.global_step == 2 and self.args.process_index == 0:
            torch.distributed.recv(torch.zeros(1), 1)  # which nobody sends
        loss = self.compute_loss(model.train(), self._prepare_inputs(inputs), num_items_in_batch=num_items_in_batch)
        self.accelerator.backward(loss)
        return loss.detach()

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        if FAULT == "summed":
            return model(**inputs).loss
        if FAULT == "averaged":
            return model(**inputs).loss / self.args.gradient_accumulation_steps
        return self.weight * super().compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)


batch = {"per_device_train_batch_size": 3 if FAULT == "odd" else 4, "gradient_accumulation_steps": 3}
arguments = Seq2SeqTrainingArguments("out", learning_rate=1e-3, save_strategy="no", **batch)
Weighted(0.5, parts.model(), arguments, train_dataset=parts.rows()).train()
