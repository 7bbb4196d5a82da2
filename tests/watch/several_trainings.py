"""Jobs with epochs, or with several trainings, that last beyond the first steps. The argument names one."""

import gc
import sys
import weakref

import torch
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)


def made():
    model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.1), nn.Linear(16, 4))
    return model, torch.optim.Adam(model.parameters(), 0.01)


def epoch(model, optimizer, batches, noise=0.0, after=lambda: None):
    for x in batches:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), x + noise * torch.randn_like(x))
        loss.backward()
        if loss.isfinite():
            optimizer.step()
        after()


def loader(steps):
    return DataLoader(torch.randn(8 * steps, 4), 8)


def sweep():
    """The last has a far higher loss than the first, and all are kept."""
    kept = []
    for noise in (0, 0, 50):
        kept.append(made())
        epoch(*kept[-1], torch.randn(150, 8, 4), noise)


def rounds():
    (model, _), batches = made(), loader(40)
    for _ in range(10):
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            epoch(model, optimizer, batches)


def retry():
    class Failing(torch.optim.SGD):
        def step(self):
            raise MemoryError

    def attempt():
        model, _ = made()
        references.append(weakref.ref(model))
        epoch(model, Failing(model.parameters()), torch.randn(1, 8, 4))

    references = []
    try:
        attempt()
    except MemoryError:
        print("trying again")
    gc.collect()
    assert references[0]() is None
    epoch(*made(), torch.randn(6, 8, 4))


def no_more_steps():
    batches = torch.randn(40, 8, 4)
    batches[30:] = torch.nan
    epoch(*made(), batches)


def sized_in_epochs():
    (model, optimizer), batches = made(), loader(40)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    for _ in range(20):
        epoch(model, optimizer, batches, after=scheduler.step)


def reseeded():
    pair, batches = made(), loader(120)
    for _ in range(4):
        torch.manual_seed(42)
        epoch(*pair, batches)


def left_in_eval():
    pair, batches = made(), loader(120)
    for _ in range(2):
        epoch(*pair, batches)
        pair[0].train(False)
        with torch.no_grad():
            pair[0](torch.randn(8, 4))


globals()[sys.argv[1]]()
