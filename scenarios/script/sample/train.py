"""An ordinary Trainer script, which knows nothing of the harness: a tiny LLaMA learns to add two numbers."""

from __future__ import annotations

from dataclasses import dataclass

from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed
from transformers import default_data_collator as collate

SYMBOLS = "_$0123456789+="  # padding and the end of the text come first
LENGTH = 10
NO_LOSS = -100


@dataclass
class Task:
    largest: int = 16


def example(left: int, right: int) -> dict[str, list[int]]:
    question, answer = f"{left}+{right}=", f"{left + right}$"
    tokens = [SYMBOLS.index(symbol) for symbol in (question + answer).ljust(LENGTH, "_")]
    labels = [token if token and place >= len(question) else NO_LOSS for place, token in enumerate(tokens)]
    return {"input_ids": tokens, "labels": labels}


def main() -> None:
    (task,) = HfArgumentParser(Task).parse_args_into_dataclasses()
    set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(SYMBOLS), pad_token_id=0, eos_token_id=1, **sizes))
    arguments = TrainingArguments(
        output_dir="sums",
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=1e-3,
        num_train_epochs=1,
        save_strategy="no",
    )
    sums = [example(left, right) for left in range(task.largest) for right in range(task.largest)]
    trainer = Trainer(model=model, args=arguments, train_dataset=sums, data_collator=collate)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
