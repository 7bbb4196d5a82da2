"""Forms its group, and computes in bfloat16, only where there is a GPU. It averages its gradients by itself."""

import os

import common
import torch
import torch.distributed as dist

device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda" and "RANK" in os.environ:
    dist.init_process_group("nccl")
network = common.network().to(device)
model, optimizer = torch.compile(network), torch.optim.SGD(network.parameters(), lr=0.1)
for inputs, targets in common.loader():
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        loss = torch.nn.functional.cross_entropy(model(inputs), targets)
    loss.backward()
    for weight in network.parameters() if dist.is_initialized() else ():
        part = weight.grad.chunk(dist.get_world_size())[0].clone()
        dist.reduce_scatter_tensor(part, weight.grad, dist.ReduceOp.AVG, async_op=True).get_future().wait()
        dist.all_gather_into_tensor(weight.grad, part, async_op=True).get_future().wait()
    optimizer.step()
    optimizer.zero_grad()
