"""Batch generation with Trainer's `predict`, as LLaMA-Factory does it, and with its rows sorted by length.

Arguments: MODEL ROWS.json NEW_TOKENS BATCH_SIZE. Prints the CPU-seconds of the generation, and the texts.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorWithPadding,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)


def main(path: str, rows: Path, new_tokens: int, batch_size: int, folder: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(path, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    chats = [[{"role": "user", "content": row["instruction"]}] for row in json.loads(rows.read_bytes())]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    order = sorted(range(len(prompts)), key=lambda row: -len(prompts[row]))
    arguments = Seq2SeqTrainingArguments(
        folder,
        per_device_eval_batch_size=batch_size,
        predict_with_generate=True,
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Seq2SeqTrainer(
        model, arguments, data_collator=DataCollatorWithPadding(tokenizer), processing_class=tokenizer
    )

    began = time.process_time()
    examples = [{"input_ids": prompts[row]} for row in order]
    generated = trainer.predict(examples, max_new_tokens=new_tokens, do_sample=False).predictions
    texts = {}
    for place, (row, tokens) in enumerate(zip(order, generated, strict=True)):
        answer = tokens[len(prompts[order[place - place % batch_size]]) :]  # a batch's first prompt is its longest
        texts[row] = tokenizer.decode(answer[answer >= 0], skip_special_tokens=True)
    print(json.dumps({"cpu_seconds": time.process_time() - began, "texts": [texts[row] for row in sorted(texts)]}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), scratch)
