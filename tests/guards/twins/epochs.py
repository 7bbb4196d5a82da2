"""A healthy loop of epochs, with a validation after each."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
rows, epochs = torch.randn(160, 8), 4
train_set, val_set = TensorDataset(rows[:128]), TensorDataset(rows[128:])
train_loader, val_loader = DataLoader(train_set, 8, shuffle=True), DataLoader(val_set, 8)
model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.1), nn.Linear(16, 8))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(train_loader))


@torch.no_grad()
def measure(loader):
    model.eval()
    return sum(F.mse_loss(model(x), x) for (x,) in loader)


for epoch in range(epochs):
    model.train()
    for (x,) in train_loader:
        optimizer.zero_grad()
        F.mse_loss(model(x), x).backward()
        optimizer.step()
        scheduler.step()
    print(epoch, measure(val_loader))
