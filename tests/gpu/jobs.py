"""Healthy jobs for one card. The first argument names one. Each prints its weights, and what was compiled."""

import os
import sys

import torch
from torch import nn

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(32, 64), nn.Linear(64, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 32)).cuda()
batches = torch.randint(0, 32, (40, 8, 17), device="cuda")


def loss_of(call, tokens):
    return nn.functional.cross_entropy(call(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def scaled(call=model):
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
    for tokens in batches:
        with torch.autocast("cuda", torch.float16):
            loss = loss_of(call, tokens)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def compiled():
    scaled(torch.compile(model, mode="reduce-overhead"))


def graphed_model():
    call = torch.cuda.make_graphed_callables(model, (batches[0, :, :-1].clone(),))
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in batches:
        loss_of(call, tokens).backward()
        optimizer.step()
        optimizer.zero_grad()


def captured_step():
    optimizer, given = torch.optim.AdamW(model.parameters(), capturable=True), batches[0].clone()

    def step():
        optimizer.zero_grad()
        loss_of(model, given).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    aside, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    aside.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(aside):
        for tokens in batches[:3]:
            given.copy_(tokens)
            step()
    torch.cuda.current_stream().wait_stream(aside)
    with torch.cuda.graph(graph):
        step()
    for tokens in batches:
        given.copy_(tokens)
        graph.replay()


def never_waits():
    torch.cuda.set_sync_debug_mode("error")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for tokens in batches:
        loss_of(model, tokens).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.set_sync_debug_mode("default")


globals()[sys.argv[1]]()
print([float(each.detach().double().sum()).hex() for each in model.parameters()])
print(torch._dynamo.utils.counters["stats"]["unique_graphs"], dict(torch._dynamo.utils.counters["graph_break"]))
