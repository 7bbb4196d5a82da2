"""A patch for `predict`: before the job, records how `harness.job.torch.generate` compares with transformers' own."""

import copy
import random

import torch
from batching import pad
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from harness.job.torch import generate

STOPS = [1, 2, 3, 4]


def apply(script):
    main = script.main

    def compare_first(job):
        job.record(compared={name: compare(*each) for name, each in situations().items()})
        main(job)

    script.main = compare_first


def situations():
    draw = random.Random(0)
    start = [draw.randrange(5, 40) for _ in range(12)]
    rows = [start + [draw.randrange(5, 40) for _ in range(draw.randrange(1, 40))] for _ in range(40)]
    few = [rows[0], rows[1][3:], rows[2][:4]]
    llama = tiny("llama")
    lora = LoraConfig(target_modules=["k_proj", "v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    return {
        "greedy": (llama, rows, {}),
        "sampled": (llama, rows, {"do_sample": True, "top_p": 0.9}),
        "penalized": (llama, few, {"repetition_penalty": 1.5, "min_new_tokens": 3}),
        "no padding": (llama, [row[:13] for row in rows], {}),
        "one token": (llama, [[9], rows[0], [7]], {}),
        "long": (llama, few, {"min_new_tokens": 36, "max_new_tokens": 44}),
        "copies": (llama, [rows[0]] * 3, {}),
        "lora": (get_peft_model(tiny("llama"), lora), few, {}),
        "gpt2": (tiny("gpt2"), few, {}),
        "beams": (llama, few, {"num_beams": 2}),
        "no cache": (llama, few, {"use_cache": False}),
        "static cache": (llama, few, {"cache_implementation": "static"}),
        "sliding window": (tiny("mistral", sliding_window=8), few, {}),
        "dynamic rope": (tiny("llama", rope_parameters=rope, max_position_embeddings=16), few, {}),
        "prompt tuning": (
            get_peft_model(tiny("llama"), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)),
            few,
            {},
        ),
    }


def tiny(family, **settings):
    """Its weights are large, so that the next token depends on the whole row."""
    sizes = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    more = {"intermediate_size": 32, "num_key_value_heads": 2, "initializer_range": 0.3}
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes, **more, **settings))


def compare(model, rows, options):
    ids, mask = map(torch.tensor, pad(rows))
    options = {"max_new_tokens": 8, "eos_token_id": STOPS, "pad_token_id": STOPS[0], **options}
    read = []
    hook = model.eval().get_input_embeddings().register_forward_pre_hook(lambda _, given: read.append(given[0].shape))
    torch.manual_seed(0)
    # A copy, since a dynamic rotary embedding remembers the longest row that it has seen.
    plain = copy.deepcopy(model).generate(input_ids=ids, attention_mask=mask, **options)
    calls = len(read)
    torch.manual_seed(0)
    tuned = generate(model, ids, mask, **options)
    hook.remove()
    return {
        "same": torch.equal(plain, tuned),
        "tokens_read_plainly": sum(shape.numel() for shape in read[:calls]),
        "tokens_read": sum(shape.numel() for shape in read[calls:]),
        "last_rows": read[-1][0],
    }
