"""The faster forms of a LoRA step, against the plain ones."""

import json

import pytest
from support import in_stack

PROBE = """
    import copy, json, types, peft, torch, transformers
    from harness.protocol.section import Section
    from harness.job.torch.lean import loss
    from harness.job.torch.lean import products
    from harness.job.torch.lean import speed

    loss._FEWEST_TOKENS, loss._LOGITS_ON_A_CPU = 7, 1  # several blocks, the last of one token
    products._FEWEST_MULTIPLICATIONS, products._prefers_onednn = 1, lambda: True  # on any processor
    SIZES = dict(vocab_size=50, hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=2,
                 num_key_value_heads=1, head_dim=8, initializer_range=0.3)

    def compare(kind, autocast=False, rows=2, device="cpu", trainer=None, **lora):
        torch.manual_seed(0)
        plain = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SIZES))
        for name, weight in plain.named_parameters():
            if "norm" in name:
                torch.nn.init.normal_(weight, 1, 0.3)
        adapters = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False, **lora)
        plain = peft.get_peft_model(plain, adapters).train()
        lean = copy.deepcopy(plain)
        config = {"trainer": trainer or {}, "data": {"max_length": 9}, "parallel": {"engine": "single"},
                  "precision": {"dtype": "fp32"}, "train": {"fused": None}}
        job = types.SimpleNamespace(config=Section(config), device=device, note=print, change=print,
                                    spec=types.SimpleNamespace(own_ranks=[0]))
        speed.speed_up(job, lean, types.SimpleNamespace(per_device_train_batch_size=rows, torch_compile=False))
        tokens = torch.randint(3, 50, (2, 9))
        labels = tokens.masked_fill(torch.rand(2, 9) < 0.3, -100)
        losses, gradients = [], []
        for model in (plain, lean):
            torch.manual_seed(1)
            with torch.autocast("cpu", enabled=autocast):
                output = model(input_ids=tokens, labels=labels, num_items_in_batch=None if autocast else 20)
            output.loss.backward()
            losses.append(output.loss.item())
            gradients.append(torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad]))
        return {
            "loss": abs(losses[1] / losses[0] - 1),
            "gradient": float((gradients[1] - gradients[0]).norm() / gradients[0].norm()),
            "holds_logits": output.logits is not None,
            "fused": sorted({own.__name__ for own in map(type, lean.modules()) if "lean" in own.forward.__module__}),
            "evaluates": list(lean.eval()(input_ids=tokens, labels=labels).logits.shape),
            "recomputes": lean.is_gradient_checkpointing,
        }

    print(json.dumps({
        "llama": compare("llama", lora_dropout=0.1),
        "qwen with biases": compare("qwen2"),
        "autocast": compare("llama", autocast=True),
        "capped logits": compare("gemma2"),
        "trained head": compare("llama", modules_to_save=["lm_head"]),
        "dora": compare("llama", use_dora=True),
        # Liger passes over a model that it does not know, so the loss is fused whatever it will do.
        "left to liger": compare("llama", device="cuda",
                                 trainer={"use_liger_kernel": True, "gradient_checkpointing": False}),
        "huge batch": compare("llama", rows=10**10),
    }))
"""


@pytest.fixture(scope="module")
def compared():
    return json.loads(in_stack(PROBE).splitlines()[-1])


def test_loss_and_gradients_are_those_of_the_plain_model(compared):
    for name, found in compared.items():
        loss, gradient = (1e-2, 1e-1) if name == "autocast" else (1e-5, 1e-4)
        assert (found["loss"] < loss, found["gradient"] < gradient) == (True, True), (name, found)
        assert found["evaluates"] == [2, 9, 50]


def test_each_form_is_used_only_where_it_fits(compared):
    holding = [name for name, found in compared.items() if found["holds_logits"]]
    assert holding == ["capped logits", "trained head"]
    assert compared["llama"]["fused"] == ["Linear", "LlamaRMSNorm", "_Linear"]
    assert compared["dora"]["fused"] == ["LlamaRMSNorm", "_Linear"]
    assert compared["capped logits"]["fused"] == ["Linear", "_Linear"]


def test_activations_are_recomputed_only_when_they_do_not_fit(compared):
    assert [name for name, found in compared.items() if found["recomputes"]] == ["huge batch"]
