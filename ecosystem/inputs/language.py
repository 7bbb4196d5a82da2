"""Tiny language models with one tokenizer, and data sets of conversations, preferences and prompts."""

import json
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from ecosystem.inputs.words import sentences

TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SPECIAL = ["<pad>", "<|im_start|>", "<|im_end|>"]

words = Tokenizer(models.BPE())
words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
alphabet = pre_tokenizers.ByteLevel.alphabet()
words.train_from_iterator(sentences(200), trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet))
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=words,
    pad_token="<pad>",
    eos_token="<|im_end|>",
    chat_template=TEMPLATE,
    model_max_length=512,
    model_input_names=["input_ids", "attention_mask"],
)

tokens = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, **tokens}
t5 = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0, **tokens}
gpt2 = {"n_embd": 32, "n_layer": 2, "n_head": 2, **tokens}
causal, seq2seq = transformers.AutoModelForCausalLM, transformers.AutoModelForSeq2SeqLM
# A program that names a model of the hub finds a folder of that name first.
for folder, kind, architecture, settings in [
    ("llama", causal, "llama", sizes),
    ("mixtral", causal, "mixtral", {"num_key_value_heads": 2, "num_local_experts": 4, **sizes}),
    ("judge", transformers.AutoModelForSequenceClassification, "llama", {"num_labels": 1, **sizes}),
    ("microsoft/mpnet-base", transformers.AutoModel, "bert", sizes),
    ("trl-internal-testing/dummy-GPT2-correct-vocab", causal, "gpt2", gpt2),
    ("trl-internal-testing/tiny-T5ForConditionalGeneration-correct-vocab", seq2seq, "t5", t5),
]:
    if architecture in transformers.CONFIG_MAPPING:  # the oldest stack has no Mixtral
        torch.manual_seed(0)
        kind.from_config(transformers.AutoConfig.for_model(architecture, **settings)).save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def said(role: str, text: str) -> list[dict[str, str]]:
    return [{"role": role, "content": text}]


lines = sentences(120)
triples = list(zip(lines[0::3], lines[1::3], lines[2::3], strict=True))
sets: dict[str, list[dict[str, object]]] = {
    "texts": [{"text": " ".join(triple)} for triple in triples],
    "conversations": [{"messages": said("user", a) + said("assistant", b)} for a, b, _ in triples],
    "preferences": [
        {"prompt": said("user", a), "chosen": said("assistant", b), "rejected": said("assistant", c)}
        for a, b, c in triples
    ],
    "prompts": [{"prompt": said("user", a)} for a, _, _ in triples],
}
for name, rows in sets.items():
    Path(name).mkdir()
    for split, part in {"train": rows[:32], "test": rows[32:]}.items():
        Path(name, f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in part))
