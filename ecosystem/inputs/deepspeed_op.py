"""DeepSpeed's all-reduce for the CPU, which it would otherwise compile anew in each run."""

import os
from pathlib import Path

from deepspeed.accelerator import get_accelerator

os.environ["TORCH_EXTENSIONS_DIR"] = str(Path("extensions").resolve())
get_accelerator().create_op_builder("ShareMemCommBuilder").load()
