"""The public API for jobs that use Paddle and paddlenlp."""

from harness.job.paddle.pretrained import load_ernie, load_tokenizer
from harness.job.paddle.tiny import tiny_ernie
from harness.job.paddle.trainer import Trainer
from harness.runtime.integrations.paddle.arguments import training_arguments
from harness.runtime.process.rank.paddle.session import wait_for_ranks

__all__ = ["Trainer", "load_ernie", "load_tokenizer", "tiny_ernie", "training_arguments", "wait_for_ranks"]
