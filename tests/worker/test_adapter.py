"""Each reach into a library, against the real one: it is still needed, and it still works."""

import json

import pytest
from support import in_stack

PROBE = """
    import json, os, sys, types
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1")
    import deepspeed, torch, transformers
    from harness.worker.torch import adapter, observe, tiny

    torch.distributed.init_process_group("gloo", init_method=f"file://{sys.argv[1]}/store", rank=0, world_size=1)

    def seen(adapt=None, **options):
        config = transformers.LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1,
                                          num_attention_heads=1)
        model, found = transformers.LlamaForCausalLM(config), {}
        model.lm_head.register_forward_hook(lambda _, __, product: found.update(dtype=str(product.dtype)))

        class Probe(transformers.Trainer):
            def create_accelerator_and_postprocess(self):
                super().create_accelerator_and_postprocess()
                if adapt:
                    adapt(self)

            def training_step(self, model, *arguments):
                found.update(observe.engine(model))
                return super().training_step(model, *arguments)

        arguments = transformers.TrainingArguments(sys.argv[1], use_cpu=True, max_steps=1, save_strategy="no",
                                                   **options)
        Probe(model, arguments, train_dataset=[{"input_ids": [1, 2], "labels": [1, 2]}] * 16).train()
        found["held"] = [adapter.local_values(weight).numel() for weight in [model.lm_head.weight]]
        found["class"] = type(adapter.local_values(model.lm_head.weight)).__name__
        found["own_size"] = model.lm_head.weight.numel()
        return found

    found = {
        "fp16": [seen(fp16=True), seen(lambda trainer: adapter.enable_fp16_on_cpu(trainer.accelerator), fp16=True)],
        "fsdp": [seen(fsdp=True), seen(adapter.enable_fsdp_on_cpu, fsdp=True)],
        "dp": seen(lambda trainer: adapter.pretend_devices(trainer.args, 2)),
        "has_fsdp2": adapter.has_fsdp2(),
        "shm_op_is_known": "deepspeed_shm_comm" in deepspeed.ops.__compatible_ops__,
        "fractional": adapter.takes_fractional_loss_scale(),
        "broadcasts": hasattr(deepspeed.DeepSpeedEngine, "_broadcast_model"),
    }
    adapter.allow_deepspeed_on_cpu()
    deepspeed.init_distributed("gloo")
    zero3 = {"zero_optimization": {"stage": 3, "reduce_bucket_size": 100}, "train_batch_size": "auto",
             "train_micro_batch_size_per_gpu": "auto", "fp16": {"enabled": True}}
    found["zero3"] = seen(fp16=True, deepspeed=zero3)
    found["shm_op"] = sys.modules["deepspeed.comm.torch"].build_shm_op()
    print("\\n" + json.dumps(found))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    printed = in_stack(PROBE, tmp_path_factory.mktemp("adapter"))
    return json.loads(next(line for line in printed.splitlines() if line.startswith('{"fp16"')))


def test_fp16_runs_as_float32_until_it_is_enabled(seen):
    assert [each["dtype"] for each in seen["fp16"]] == ["torch.float32", "torch.float16"]


def test_fsdp_runs_as_ddp_until_it_is_enabled(seen):
    assert seen["has_fsdp2"]
    assert [each["engine"] for each in seen["fsdp"]] == ["DistributedDataParallel", "FSDPModule"]


def test_a_count_of_devices_takes_trainer_into_data_parallel(seen):
    assert seen["dp"]["engine"] == "DataParallel"


def test_deepspeed_runs_fp16_and_compiles_nothing(seen):
    assert (seen["zero3"]["parallel"], seen["zero3"]["dtype"]) == ("zero3", "torch.float16")
    assert seen["shm_op_is_known"]
    assert seen["shm_op"] is None
    assert seen["broadcasts"]
    assert not seen["fractional"]


def test_a_ranks_own_values_are_found_under_sharding(seen):
    assert (seen["zero3"]["own_size"], seen["zero3"]["held"]) == (0, [64])
    assert seen["fsdp"][1]["class"] == "Tensor"
