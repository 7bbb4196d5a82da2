"""A tool's front end, which reads its settings and then has another Python train."""

import subprocess
import sys

import torch
from torch.distributed.run import main

if "early" in sys.argv:  # as parsing a TrainingArguments does, this shows an intent to train
    torch.optim.SGD([torch.zeros(1)])
    subprocess.run([sys.executable, "plain.py"], check=True)
elif "command" in sys.argv:
    subprocess.run(["torchrun", "--nproc_per_node=3", "plain.py"], check=True)
else:
    main(["--nproc_per_node=3", "plain.py"])
