"""Denoises the codes of a frozen encoder, with noise of each rank's own, before the model and inside it."""

import os
import random
import sys

import common
import torch
from torch import nn

dtype, fault = getattr(torch, sys.argv[1]), sys.argv[2:]
ranks = int(os.environ.get("WORLD_SIZE", 1))


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 8))

    def forward(self, codes):
        return self.layers(codes + 0.5 * torch.randn_like(codes))


torch.manual_seed(0)
encoder, model = nn.Linear(8, 8).requires_grad_(False).to(dtype), Denoiser()
if ranks > 1:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
    for seed in (torch.manual_seed, random.seed):
        seed(torch.distributed.get_rank())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for inputs, _ in common.loader():
    codes = encoder(inputs.to(dtype))
    noise = torch.randn_like(codes)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        guess = model(codes + random.random() * noise).float()
    loss = (guess - noise.float()).square().mean()
    if fault == ["gathers"]:  # which is no fault
        others = [torch.empty_like(guess) for _ in range(ranks)] if ranks > 1 else [guess.detach()]
        if ranks > 1:
            torch.distributed.all_gather(others, guess.detach())
        loss = loss + (guess @ torch.cat(others).T).logsumexp(1).mean()
    (loss / ranks if fault == ["halved"] else loss).backward()
    optimizer.step()
    optimizer.zero_grad()
