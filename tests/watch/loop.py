"""A language model in a loop written by hand, with one fault or one healthy oddity. The argument chooses it."""

import contextlib
import os
import sys

import torch
import transformers
from torch.utils.data import DataLoader, DistributedSampler

TWIST, END = sys.argv[1], 2
RANKS = int(os.environ.get("WORLD_SIZE", 1))
if RANKS > 1:
    torch.distributed.init_process_group("gloo")

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
dropout = 0.1 * ("dropout" in sys.argv)
llama = transformers.LlamaForCausalLM(
    transformers.LlamaConfig(vocab_size=32, eos_token_id=END, attention_dropout=dropout, **sizes)
)
model = torch.nn.parallel.DistributedDataParallel(llama) if RANKS > 1 and TWIST != "no-ddp" else llama
optimizer = torch.optim.AdamW(llama.parameters(), lr=1e-3)
scaler = torch.amp.GradScaler("cpu", enabled=TWIST == "keeps-overflowing")

rows = torch.randint(3, 32, (48, 8)).index_fill(1, torch.tensor(7), END)
sampler = DistributedSampler(rows, shuffle=False) if RANKS > 1 else None
loader = DataLoader(rows, 8 // RANKS, sampler=sampler)


def train(batches):
    for number, tokens in enumerate(batches, 1):
        with torch.autocast("cpu", torch.float16) if scaler.is_enabled() else contextlib.nullcontext():
            loss = model(tokens, attention_mask=torch.ones_like(tokens), labels=tokens).loss
        loss = loss * (1.02 if TWIST == "off-by-two-percent" and RANKS > 1 else 1)
        scaler.scale(loss * 1e9 if scaler.is_enabled() and number > 1 else loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if number == 3:
            torch.save(optimizer.state_dict(), f"optimizer{os.environ.get('RANK', '')}.pt")


train(loader)
if TWIST == "resumes":
    optimizer.load_state_dict(torch.load("optimizer.pt"))
    train(list(loader)[3:])
if os.environ.get("RANK", "0") == "0":
    llama.save_pretrained("model")
if RANKS > 1:
    torch.distributed.destroy_process_group()
