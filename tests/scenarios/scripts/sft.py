"""TRL's SFTTrainer with LoRA, and its defaults: bf16 and gradient checkpointing."""

import parts
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

texts = [" ".join(map(str, row["input_ids"])) + " " for row in parts.rows()]
trainer = SFTTrainer(
    parts.model(),
    SFTConfig("sft", per_device_train_batch_size=4, learning_rate=1e-2),
    train_dataset=Dataset.from_dict({"text": texts}),
    processing_class=parts.tokenizer(),
    peft_config=LoraConfig(target_modules=["q_proj", "v_proj"]),
)
trainer.train()
trainer.save_model()
