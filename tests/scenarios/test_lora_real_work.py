"""`lora` as a job: its artifacts, its data, and going on after a kill."""

import json

import pytest
from support import SMOL, in_stack, wait_until

HELD_OUT_LOSSES = """
    import json, sys, torch
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    for folder in sys.argv[2:]:
        tokenizer = AutoTokenizer.from_pretrained(f"{folder}/adapter")
        ids = torch.tensor([tokenizer(sys.argv[1])["input_ids"] + [tokenizer.eos_token_id]])
        models = [AutoPeftModelForCausalLM.from_pretrained(f"{folder}/adapter", dtype=torch.float32),
                  AutoModelForCausalLM.from_pretrained(f"{folder}/merged")]
        print(json.dumps([model(ids, labels=ids).loss.item() for model in models]))
"""
TEXT = "The evening ferry waits. 清晨的渡船离开码头。"


def losses_of_what_was_saved(*folders):
    return [json.loads(line) for line in in_stack(HELD_OUT_LOSSES, TEXT, *folders).splitlines()[-len(folders) :]]


@pytest.mark.slow
def test_what_each_engine_saves_is_what_it_trained(harness):
    """With tied embeddings that have to grow, which is where adapters and merges lose weights."""
    in_stack(
        """
        import sys, transformers
        from harness.job.torch import byte_tokenizer

        config = transformers.LlamaConfig(vocab_size=259, hidden_size=16, intermediate_size=16, num_hidden_layers=1,
                                          num_attention_heads=1, tie_word_embeddings=True)
        transformers.LlamaForCausalLM(config).save_pretrained(f"{sys.argv[1]}/model")
        tokenizer = byte_tokenizer()
        tokenizer.save_pretrained(f"{sys.argv[1]}/model")
        tokenizer.add_tokens(["ferry", "渡船"])
        tokenizer.save_pretrained(f"{sys.argv[1]}/larger")
        """,
        harness.folder,
    )
    harness.write("eval.jsonl", json.dumps({"text": TEXT}))
    words = ["model.path=model", "tokenizer.path=larger", "data.eval=eval.jsonl", "merge=true", "train.lr=1e-2"]
    axes = ["variant=default", "precision=fp32", "parallel=single,fsdp,zero3"]
    finished = harness("matrix", "lora", *axes, *words, "train.max_steps=3", out="out", status=0)
    saved = losses_of_what_was_saved(*(finished.out / cell["dir"] for cell in finished.cells))
    for cell, losses in zip(finished.cells, saved, strict=True):
        assert cell["metrics"]["eval_loss"] < cell["metrics"]["eval_loss_before"] - 0.01
        assert losses == pytest.approx([cell["metrics"]["eval_loss"]] * 2, rel=1e-5), cell["id"]


@pytest.mark.slow
def test_a_real_model_learns_from_a_real_tokenizer_and_deepspeed_config(harness, outside):
    harness.write("eval.txt", TEXT)
    finished = harness(
        *("run", "lora", f"model.path={SMOL}", "data.eval=eval.txt", "merge=true", "device=cpu", "ranks=1"),
        f"tokenizer.path={outside}/data/chinese-llama-2-tokenizer",
        f"deepspeed.config={outside}/data/deepspeed/chinese-llama-zero2.json",
        *("data.max_length=32", "train.batch_size=2", "train.max_steps=3", "trainer.save_strategy=no"),
        out="out",
        status=0,
    )
    (cell,) = finished.cells
    assert (cell["parallel"], cell["observed"]["zero_stage"]) == ("zero2", 2)
    assert "step 3/3" in finished.stdout
    assert cell["metrics"]["eval_loss"] < cell["metrics"]["eval_loss_before"]
    assert losses_of_what_was_saved(finished.out)[0] == pytest.approx([cell["metrics"]["eval_loss"]] * 2, rel=1e-4)
    assert json.loads((finished.out / "merged/config.json").read_text())["vocab_size"] == 55296


@pytest.mark.parametrize(
    "axes",
    [["precision=fp16", "parallel=single"], ["precision=fp32", "parallel=zero2"]],
)
@pytest.mark.slow
def test_a_killed_run_goes_on_with_the_losses_of_an_unbroken_one(harness, axes):
    """With dropout, and from the middle of the second epoch."""
    words = [
        "lora",
        *axes,
        "device=cpu",
        "threads=1",
        "train.max_steps=40",
        "lora.dropout=0.1",
        "trainer.save_steps=10",
    ]
    (unbroken,) = harness("run", *words, out="unbroken", status=0).cells
    checkpoints = harness.folder / "out/checkpoints"
    with harness.start("run", *words, out="out") as process:
        wait_until(lambda: (checkpoints / "checkpoint-10/complete").exists() or process.poll() is not None)
        process.kill()
    harness.write("out/checkpoints/checkpoint-39/adapter_model.safetensors", "as a kill in mid-save leaves it")
    assert "cannot go on with 0.5" in harness("run", "lora", "train.lr=0.5", "--resume", out="out", status=2).stderr
    finished = harness("run", "lora", "--resume", out="out", status=0)
    assert "Going on from checkpoint-" in finished.stdout
    for name in ("loss", "grad_norm", "eval_loss_before", "eval_loss"):
        assert finished.cells[0]["metrics"][name] == unbroken["metrics"][name]
    assert "already finished" in harness("run", *words, "--resume", out="out", status=0).stderr
    assert "--resume" in harness("run", *words, out="out", status=2).stderr


@pytest.mark.slow
def test_a_finished_run_is_extended_through_a_kill_and_merged_later_without_another_step(harness):
    harness("run", "lora", "train.max_steps=1", out="out", status=0)
    with harness.start("run", "lora", "train.max_steps=3", "--resume", out="out") as process:
        wait_until(lambda: (harness.folder / "out/logs/attempt-1").exists() or process.poll() is not None)
        process.kill()
    (extended,) = harness("run", "lora", "--resume", out="out", status=0).cells
    assert extended["metrics"]["step"] == [1, 2, 3]
    (merged,) = harness("run", "lora", "merge=true", "--resume", out="out", status=0).cells
    assert merged["verdict"] == "passed"
    assert [merged["metrics"][name] for name in ("loss", "eval_loss")] == [
        extended["metrics"][name] for name in ("loss", "eval_loss")
    ]
    assert (harness.folder / "out/merged/model.safetensors").exists()


def test_fp16_in_which_every_step_overflows_is_not_passed(harness):
    axes = [
        "variant=default",
        "precision=fp16",
        "parallel=zero2",
        "ranks=1",
        "train.max_steps=2",
        "guards.agreement=false",
    ]
    (cell,) = harness(
        "matrix", "lora", *axes, "deepspeed.options.fp16.initial_scale_power=40", out="out", status=1
    ).cells
    assert (cell["failure"]["kind"], cell["metrics"]["skipped_steps"]) == ("guard", [1, 2])


def test_preview_shows_the_packing_and_writes_nothing(harness):
    harness.write("corpus/a.txt", "[red]one\n\ntwo\n")
    words = ["data.train=corpus", "data.max_length=18", "parallel=zero3"]
    finished = harness("run", "lora", *words, "--preview", status=0)
    assert "⟦<s>⟧[red]one</s><s>two</s>⟦</s></s></s>⟧" in finished.stdout
    assert [entry.name for entry in harness.folder.iterdir()] == ["corpus"]


@pytest.mark.parametrize(
    ("word", "message"),
    [("trainer.weight_decya=0.1", 'Did you mean "weight_decay"?'), ("lora.targets=q_proj,vproj", '"v_proj"?')],
)
def test_a_mistake_that_only_the_stack_can_see_exits_2_and_frees_the_folder(harness, word, message):
    assert message in harness("run", "lora", word, out="out", status=2).stderr
    assert not list((harness.folder / "out").iterdir())
