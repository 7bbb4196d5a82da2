"""A plain torch loop: MODEL STEPS [OWN OTHER]. It prints its own times and memory.

MODEL is "tiny", "deep" or a pretrained one. Given two named pipes, it takes its steps in turn with another process.
"""

import json
import os
import resource
import sys
import time

import torch

name, steps = sys.argv[1], int(sys.argv[2])
pipes = [os.open(each, os.O_RDWR) for each in sys.argv[3:]]
torch.manual_seed(0)
if name == "tiny":
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
else:
    from transformers import AutoModelForCausalLM, LlamaConfig

    # So narrow that a step is all the host's work, as in a GPU job that is bound by its kernel launches.
    deep = LlamaConfig(vocab_size=64, hidden_size=16, intermediate_size=16, num_hidden_layers=80, num_attention_heads=2)
    if name == "deep":
        model = AutoModelForCausalLM.from_config(deep)
    else:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=name not in ("tiny", "deep"))
turn = 50 if name == "tiny" else 1  # steps, since a turn begins with cold caches
seconds, memory = [], []
for step in range(steps):
    if pipes and step % turn == 0:
        os.read(pipes[0], 1)
    began = time.perf_counter()
    if name == "tiny":
        loss = (model(torch.randn(4, 8)) - torch.randn(4, 1)).square().mean()
    else:
        tokens = torch.randint(3, model.config.vocab_size, (1, 32))
        loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step < 2000:
        seconds.append(time.perf_counter() - began)
    if pipes and (step + 1) % turn == 0:
        os.write(pipes[1], b".")
    if step + 1 in (steps // 10, steps):
        memory.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(json.dumps({"seconds": seconds, "memory": memory, "loss": loss.item()}))
