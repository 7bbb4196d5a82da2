"""A tiny text encoder, in a folder with the name that Imagen asks the hub for."""

import sentencepiece
import torch
import transformers

from ecosystem.inputs.words import sentences

FOLDER = "google/t5-v1_1-base"

ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(sentences(200)), model_prefix="t5", vocab_size=50, **ids
)
tokenizer = transformers.T5Tokenizer("t5.model", legacy=False)
tokenizer.save_pretrained(FOLDER)
torch.manual_seed(0)
config = transformers.T5Config(vocab_size=len(tokenizer), d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
transformers.T5EncoderModel(config).save_pretrained(FOLDER)
