"""Text classification with paddlenlp's Trainer and the settings of PaddleNLP issue 5722: batch 8, padded to 128.

Arguments: MODEL_FOLDER TRAIN.tsv STEPS. Prints the CPU-seconds of the training, and its number of samples.
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import paddle
from paddlenlp.data import DataCollatorWithPadding
from paddlenlp.datasets import MapDataset
from paddlenlp.trainer import Trainer, TrainingArguments
from paddlenlp.transformers import ErnieForSequenceClassification, ErnieTokenizer


def main(base: str, table: Path, steps: int, folder: str) -> None:
    paddle.set_flags({"FLAGS_use_stride_kernel": False})  # the harness's gain, which applies here too
    with table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    labels = sorted({row["category"] for row in rows})
    tokenizer = ErnieTokenizer.from_pretrained(base)
    examples = [
        {
            **tokenizer(row["text"], max_length=128, padding="max_length", truncation=True),
            "labels": labels.index(row["category"]),
        }
        for row in rows
    ]
    arguments = TrainingArguments(
        folder,
        device="cpu",
        per_device_train_batch_size=8,
        max_steps=steps,
        learning_rate=5e-5,
        warmup_ratio=0.1,
        weight_decay=0.01,
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(
        model=ErnieForSequenceClassification.from_pretrained(base, num_labels=len(labels)),
        args=arguments,
        train_dataset=MapDataset(examples),
        data_collator=DataCollatorWithPadding(tokenizer, return_tensors="np"),
    )

    began = time.process_time()
    trainer.train()
    print(json.dumps({"cpu_seconds": time.process_time() - began, "samples": 8 * trainer.state.global_step}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), scratch)
