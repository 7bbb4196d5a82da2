"""The public API for jobs that use torch and transformers."""

from harness.worker.torch.arguments import training_arguments
from harness.worker.torch.generation import generate
from harness.worker.torch.lean.speed import speed_up
from harness.worker.torch.observe import observe
from harness.worker.torch.precision import cast_trainable, dtype
from harness.worker.torch.pretrained import load_pretrained, unsharded
from harness.worker.torch.script.run import run_script
from harness.worker.torch.session import wait_for_ranks
from harness.worker.torch.tiny import byte_tokenizer, tiny_causal_lm
from harness.worker.torch.trainer import Trainer

__all__ = [
    "Trainer",
    "byte_tokenizer",
    "cast_trainable",
    "dtype",
    "generate",
    "load_pretrained",
    "observe",
    "run_script",
    "speed_up",
    "tiny_causal_lm",
    "training_arguments",
    "unsharded",
    "wait_for_ranks",
]
