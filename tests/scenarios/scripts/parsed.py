"""In the style of transformers' examples: HfArgumentParser, datasets, and the arguments before the model."""

import json
import os
import sys
from dataclasses import dataclass

import datasets
import parts
import torch
from transformers import AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments


@dataclass
class Inputs:
    files: str
    tag: str = ""


def main():
    inputs, arguments = HfArgumentParser((Inputs, TrainingArguments)).parse_args_into_dataclasses()
    with arguments.main_process_first():
        if arguments.process_index == 0:
            parts.model().save_pretrained("base")
    model = AutoModelForCausalLM.from_pretrained("base")
    data = datasets.load_dataset("json", data_files=inputs.files, cache_dir="cache")["train"]
    trainer = Trainer(model=model, args=arguments, train_dataset=data, eval_dataset=data.select(range(8)))
    trainer.train()
    trainer.save_model()
    trainer.save_metrics("eval", trainer.evaluate())
    if trainer.is_world_process_zero():
        with open(os.path.join(arguments.output_dir, "seen.json"), "w") as file:
            json.dump({"argv": sys.argv[1:], "bf16": arguments.bf16}, file)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main())
