"""1,000 steps of a small model. The argument names what happens late in the run, between two windows."""

import os
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

twist, LATE = sys.argv[1], 450
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 16), nn.Linear(16, 1))
net[3].requires_grad_(False)
model = nn.parallel.DistributedDataParallel(net) if "RANK" in os.environ else net
optimizer = torch.optim.SGD(net.parameters(), lr=0.02)
scaler = torch.amp.GradScaler("cpu", enabled=twist == "healthy")
held_out = DataLoader(TensorDataset(torch.randn(16, 4)), 8)
torch.manual_seed(int(os.environ.get("RANK", 0)) + 1)
for step in range(1, 1001):
    x = torch.randn(8, 4)
    if twist == "healthy":
        net[3].requires_grad_(LATE < step < LATE + 20)
    if twist == "diverges" and step > 900:
        x = x * 1e4
        optimizer.param_groups[0]["lr"] = 1e-12
    loss = (model(x) - x[:, :1]).square().mean() + (twist == "zero")
    if (twist == "nan" and step == LATE) or (twist == "healthy" and step in (420, 470, 520, 570)):
        loss = loss * float("nan")
    if twist == "zero" and step >= LATE:
        loss = loss * 0
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if twist == "drifts" and step == LATE and os.environ["RANK"] == "1":
        net[0].bias.data += 1
    if twist == "crashes" and step == LATE:
        os.abort()
    if step % LATE == 0:
        net.eval()
        with torch.no_grad():
            print(sum(net(rows).square().mean().item() for (rows,) in held_out))
        if twist != "left_in_eval":
            net.train()
print(loss.item().hex())
