"""A healthy job that gives most hooks and guards something to see. It ends with a status of its own."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(20, 8), nn.Dropout(0.1), nn.Linear(8, 20))
optimizer = torch.optim.AdamW(model.parameters())
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "start.pt")
start = torch.load("start.pt")
model.load_state_dict(start["model"])
optimizer.load_state_dict(start["optimizer"])
schedule, scaler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 8), torch.amp.GradScaler("cpu")
rows = torch.randint(20, (48, 13))
training, held_out = DataLoader(TensorDataset(rows[:32]), 8, shuffle=True), DataLoader(TensorDataset(rows[32:]), 8)


def loss_of(tokens):
    return nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


for _ in range(2):
    model.train()
    for (tokens,) in training:
        scaler.scale(loss_of(tokens)).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        print([loss_of(tokens).item().hex() for (tokens,) in held_out])
torch.save(model.state_dict(), "model.pt")
print("done", file=sys.stderr)
sys.exit(5)
