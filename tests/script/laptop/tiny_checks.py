"""Loads models as scripts do, under script.tiny. The package is installed before any library is imported."""

import functools
import json
import os
import sys
from pathlib import Path

import stand_in_job

from harness.runtime.emulate import cuda_on_cpu, tiny

tiny.install(stand_in_job.job(tiny=True))
cuda_on_cpu.install(stand_in_job.job())
assert "torch" not in sys.modules

import peft
import torch
import transformers as hf
from architectures import ARCHITECTURES, LLAMA_70B, text

os.chdir(sys.argv[1])


def folder(name, config):
    """As the Hub has it, but for the weights."""
    Path(name).mkdir()
    Path(name, "config.json").write_text(config.to_json_string())
    return name


def same(one, other):
    ones, others = one.state_dict(), other.state_dict()
    return ones.keys() == others.keys() and all(torch.equal(ones[name], others[name]) for name in ones)


def train(name):
    config, kind, inputs = ARCHITECTURES[name]()
    model, report = kind.from_pretrained(folder(name, config), output_loading_info=True)
    assert not report["missing_keys"] and model.num_parameters() < 10_000_000
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
    loss = model(**inputs).loss
    loss.backward()
    optimizer.step()
    assert loss.isfinite() and all(each.isfinite().all() for each in model.parameters())
    model.config.save_pretrained(f"{name}-saved")
    assert hf.AutoConfig.from_pretrained(f"{name}-saved").to_diff_dict().keys() >= {"harness_tiny"}


LLAMA = folder("llama-70b", hf.LlamaConfig(**{**LLAMA_70B, "vocab_size": 1000}))
load = functools.partial(hf.AutoModelForCausalLM.from_pretrained, LLAMA)


def check_what_shapes_behaviour_stays():
    read = hf.AutoConfig.from_pretrained
    assert 1 < read("llama").num_key_value_heads < read("llama").num_attention_heads
    assert read("gemma3").layer_types == [*["sliding_attention"] * 5, "full_attention", "sliding_attention"]
    deepseek = read("deepseek_v3")
    assert (deepseek.num_hidden_layers, deepseek.first_k_dense_replace, deepseek.n_routed_experts) == (2, 1, 256)
    assert read("qwen3_moe").mlp_only_layers == [1]
    assert read("qwen2_5_vl").vision_config.fullatt_block_indexes == [1]
    assert read("llava").text_config.vocab_size == 32000
    tied, untied = hf.AutoModelForCausalLM.from_pretrained("gemma2"), load()
    assert tied.lm_head.weight is tied.get_input_embeddings().weight
    assert untied.lm_head.weight is not untied.get_input_embeddings().weight


def check_weights_are_the_same_and_leave_the_random_state():
    torch.manual_seed(1)
    state, first = torch.get_rng_state(), load()
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(2)
    assert same(first, hf.LlamaForCausalLM.from_pretrained(pretrained_model_name_or_path=Path(LLAMA), dtype="auto"))
    assert same(first, load(torch_dtype=torch.float32).bfloat16())


def check_options_count():
    assert load(torch_dtype="auto").dtype == torch.bfloat16 and load(torch_dtype=torch.float16).dtype == torch.float16
    model = hf.LlamaForSequenceClassification.from_pretrained(LLAMA, num_labels=5, attention_dropout=0.5)
    assert (model.score.out_features, model.config.attention_dropout, model.name_or_path) == (5, 0.5, LLAMA)
    assert not model.training
    assert hf.BertModel.from_pretrained("bert", add_pooling_layer=False).pooler is None
    assert hf.LlamaModel.from_pretrained(LLAMA, config=hf.LlamaConfig(vocab_size=99)).config.num_hidden_layers == 2
    hf.GenerationConfig(max_new_tokens=3).save_pretrained(LLAMA)
    assert load().generate(text()["input_ids"]).shape == (1, 11)
    try:
        load(no_such_option=1)
    except TypeError:
        return
    raise AssertionError("an unknown option was taken")


def check_a_head_of_the_scripts_own_fits():
    head = torch.nn.Linear(hf.AutoConfig.from_pretrained("bert").hidden_size, 2)
    head(hf.AutoModel.from_pretrained("bert")(text()["input_ids"]).pooler_output)
    small = folder("minilm", hf.BertConfig(hidden_size=384, vocab_size=100))
    torch.nn.Linear(384, 2)(hf.AutoModel.from_pretrained(small)(text()["input_ids"]).pooler_output)


def check_the_jobs_own_saves_load_for_real():
    sizes = {"vocab_size": 50, "n_embd": 96, "n_layer": 3, "n_head": 2}
    for name, model in {"tuned": load(), "from-scratch": hf.GPT2LMHeadModel(hf.GPT2Config(**sizes))}.items():
        model.lm_head.weight.data += 1
        model.save_pretrained(name)
        assert same(model, hf.AutoModelForCausalLM.from_pretrained(name))
    Path("tuned/model.safetensors").unlink()
    try:
        hf.AutoModelForCausalLM.from_pretrained("tuned")
    except OSError:
        return
    raise AssertionError("a save without weights was loaded")


def check_adapters():
    model = peft.get_peft_model(load(), peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    model.save_pretrained("adapter")
    logits = model.eval()(**text()).logits
    for again in (
        peft.PeftModel.from_pretrained(load(), "adapter"),
        peft.AutoPeftModelForCausalLM.from_pretrained("adapter"),
        hf.AutoModelForCausalLM.from_pretrained("adapter"),
        hf.LlamaForCausalLM.from_pretrained("adapter"),
    ):
        assert torch.allclose(again(**text()).logits, logits, atol=0.02) and "lora_A" in str(again)
    Path("foreign").mkdir()
    Path("adapter/adapter_config.json").rename("foreign/adapter_config.json")
    first, second = (peft.PeftModel.from_pretrained(load(), "foreign", is_trainable=True) for _ in range(2))
    assert same(first, second) and first.get_nb_trainable_parameters()[0]
    assert "lora_A" in str(hf.AutoModelForCausalLM.from_pretrained("foreign"))
    assert "adapter foreign" in [change[0] for change in stand_in_job.changes]


def check_a_quantized_checkpoint_needs_tiny():
    from harness.errors import Unsupported

    packed = {"quant_method": "gptq", "bits": 4}
    name = folder("gptq", hf.LlamaConfig(vocab_size=50, quantization_config=packed))
    model = hf.AutoModelForCausalLM.from_pretrained(name)
    assert ("config.quantization_config", "gptq", None) in [change[:3] for change in stand_in_job.changes]
    model.save_pretrained("real-gptq")
    file = Path("real-gptq/config.json")
    file.write_text(json.dumps({**json.loads(file.read_text()), "quantization_config": packed}))
    try:
        hf.AutoModelForCausalLM.from_pretrained("real-gptq")
    except Unsupported:
        return
    raise AssertionError("packed weights were read as plain ones")


def check_flash_attention_is_replaced_wherever_it_is_asked_for():
    flash = {"attn_implementation": "flash_attention_2"}
    config = hf.AutoConfig.from_pretrained(LLAMA, **flash)
    for model in (
        load(**flash),
        load(config=config),
        hf.AutoModelForCausalLM.from_config(hf.AutoConfig.from_pretrained(LLAMA), **flash),
        hf.LlamaForCausalLM(hf.AutoConfig.from_pretrained(LLAMA, **flash)),
    ):
        model(**text())


def check_a_model_that_does_not_shrink_is_refused():
    from harness.errors import Unsupported

    try:
        hf.AutoModel.from_pretrained(folder("huge", hf.LlamaConfig(vocab_size=8_000_000)))
    except Unsupported:
        return
    raise AssertionError("it was built")


checks = {name: functools.partial(train, name) for name in ARCHITECTURES}
stand_in_job.report({**checks, **{name: each for name, each in globals().items() if name.startswith("check_")}})
