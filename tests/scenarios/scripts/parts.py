"""What the sample scripts share, as a sibling module."""

import json
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

LENGTH = 12


def config():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaConfig(vocab_size=32, **sizes)


def model():
    torch.manual_seed(0)
    return LlamaForCausalLM(config())


def rows(path="data/rows.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = ["<pad>", "<s>", "</s>", *map(str, range(3, 32))]
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<pad>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token="</s>")
