"""Healthy jobs on two ranks that are no plain data parallelism. The argument chooses one."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))


def batches(count=8, is_split=True):
    rows = torch.randn(count, 2, 8, 8)
    return rows[:, dist.get_rank() if is_split else 0]


def fit(model, rows, after_step=lambda step: None):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step, x in enumerate(rows, 1):
        optimizer.zero_grad()
        F.mse_loss(model(x), x).backward()
        optimizer.step()
        after_step(step)


def sharded_scaler():
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    model = nn.parallel.DistributedDataParallel(network())
    optimizer, scaler = torch.optim.AdamW(model.parameters(), lr=0.01), ShardedGradScaler("cpu", init_scale=2**20)
    for x in batches(12):
        with torch.autocast("cpu", torch.float16):
            loss = F.mse_loss(model(x), x)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()


def pipeline():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    model = [network(), network()][dist.get_rank()]
    schedule = Schedule1F1B(PipelineStage(model, dist.get_rank(), 2, torch.device("cpu")), 2, loss_fn=F.mse_loss)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for x in batches(is_split=False):
        optimizer.zero_grad()
        schedule.step(target=x) if dist.get_rank() else schedule.step(x)
        optimizer.step()


def tensor_parallel_under_fsdp():
    """The mesh is named as Lightning's is."""
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = dist.init_device_mesh("cpu", (1, 2), mesh_dim_names=("data_parallel", "tensor_parallel"))
    model = parallelize_module(network(), mesh["tensor_parallel"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fit(fully_shard(model, mesh=mesh["data_parallel"]), batches(is_split=False))


def gradients_kept_apart():
    """As in Megatron, a hook moves each gradient to `main_grad`, and the optimizer has float32 parts of the weights."""

    def move(weight):
        weight.main_grad += weight.grad
        weight.grad = None

    model = nn.Sequential(nn.LayerNorm(8), network()).bfloat16()
    masters = {each: each.detach().float().view(2, -1)[dist.get_rank()].clone() for each in model.parameters()}
    for weight in masters:
        weight.main_grad = torch.zeros(weight.shape)
        weight.register_post_accumulate_grad_hook(move)
    optimizer = torch.optim.AdamW(masters.values(), lr=1e-4)
    for x in batches():
        F.mse_loss(model(x.bfloat16()).float(), x).backward()
        for weight, master in masters.items():
            dist.all_reduce(weight.main_grad.div_(2))
            master.grad = weight.main_grad.view(2, -1)[dist.get_rank()].clone()
        optimizer.step()
        optimizer.zero_grad()
        for weight, master in masters.items():
            parts = [torch.empty_like(master) for _ in range(2)]
            dist.all_gather(parts, master)
            weight.data.copy_(torch.cat(parts).view_as(weight))
            weight.main_grad.zero_()


def averaged_by_hand():
    model = network()

    def average(step):
        for weight in model.parameters() if step % 3 == 0 else ():
            dist.all_reduce(weight.data.div_(2))

    fit(model, batches(), average)


def averaged_by_torch():
    from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager

    model, averager = network(), PeriodicModelAverager(period=100, warmup_steps=50)
    fit(model, batches(), lambda step: averager.average_parameters(model.parameters()))


dist.init_process_group("gloo")
torch.manual_seed(0)
globals()[sys.argv[1]]()
dist.destroy_process_group()
