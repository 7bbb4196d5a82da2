"""The public API for jobs that use Paddle and paddlenlp."""

from harness.worker.paddle.arguments import training_arguments
from harness.worker.paddle.pretrained import load_ernie, load_tokenizer
from harness.worker.paddle.session import wait_for_ranks
from harness.worker.paddle.tiny import tiny_ernie
from harness.worker.paddle.trainer import Trainer

__all__ = ["Trainer", "load_ernie", "load_tokenizer", "tiny_ernie", "training_arguments", "wait_for_ranks"]
