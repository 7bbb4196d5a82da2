"""What a warm parent imports in the user's own environment, which has no list of that."""

from harness.controller.config.command import Command

# Each takes a second or more, starts no thread, and reads nothing of the job's. With what we would then import.
_OF_A_COMMAND = {
    r"torchvision": ["torchvision"],
    r"transformers|trl|peft": ["transformers.modeling_utils", "transformers.models.auto.modeling_auto"],
    r"(transformers|trl)\b[\s\S]*Trainer": [
        "harness.runtime.integrations.transformers.script",
        "harness.runtime.process.rank.torch.warm_up",
    ],
    r"accelerate": ["accelerate"],
    r"peft|trl": ["peft"],
    r"datasets|trl": ["datasets"],
    r"deepspeed": ["deepspeed"],
    r"lightning\b": ["lightning"],
    r"pytorch_lightning": ["pytorch_lightning"],
}


def for_cell(framework: str, command: Command | None) -> tuple[str, ...]:
    if command is None:
        return (f"harness.job.{framework}", f"harness.runtime.process.rank.{framework}.session")
    if command.entry.kind == "program" or command.sources.imports("unsloth"):  # which must come before the others
        return ()
    if framework == "paddle":
        return ("harness.runtime.process.script.run", "harness.runtime.process.rank.paddle.session")
    named = (each for pattern, each in _OF_A_COMMAND.items() if command.sources.names(rf"(from|import)\s+({pattern})"))
    ours = [
        "harness.runtime.process.script.run",
        "harness.runtime.integrations.torch.script",
        "torch._dynamo",
    ]  # every optimizer imports the last
    return (*ours, *(module for modules in named for module in modules))
