"""A loop of its own, which leaves precision and ranks to accelerate."""

import parts
import torch
from accelerate import Accelerator
from transformers import default_data_collator

accelerator = Accelerator()
model = parts.model()
loader = torch.utils.data.DataLoader(parts.rows(), batch_size=6, collate_fn=default_data_collator)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)
for batch in loader:
    accelerator.backward(model(**batch).loss)
    optimizer.step()
    optimizer.zero_grad()
