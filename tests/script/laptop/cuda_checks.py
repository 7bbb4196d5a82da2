"""Asks for a GPU as scripts do. The package is installed after torch is imported, and the checks run in order."""

import io
import os
import pathlib
import pickle
import runpy
import sys

import stand_in_job
import torch
import torch.distributed as dist
from torch import nn

from harness.runtime.emulate import cuda_on_cpu

os.chdir(sys.argv[1])


def train_on_the_cpu():
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).to("cpu")
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        with torch.autocast("cpu"):
            model(torch.randn(2, 3, 8, generator=torch.Generator().manual_seed(1))).square().sum().backward()
        optimizer.step()
    with torch.no_grad():
        return model.eval()(torch.ones(2, 3, 8))


BEFORE = train_on_the_cpu()
cuda_on_cpu.install(stand_in_job.job())


def as_a_library(source):
    return eval(compile(source, "/site-packages/library.py", "eval"), {"torch": torch, "__name__": "library"})


def padded(rows: torch.Tensor) -> torch.Tensor:
    return torch.cat([rows, torch.zeros(1, device=rows.device), torch.arange(2).to(rows.dtype), rows.new_ones(1)])


def check_a_script_for_the_cpu_is_left_alone():
    assert torch.equal(train_on_the_cpu(), BEFORE)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if torch.cuda.device_count() > 0:
        raise AssertionError("there is no GPU")
    assert device == "cpu"
    assert not as_a_library("torch.amp.GradScaler()").is_enabled()
    assert torch.jit.script(padded)(torch.ones(1)).tolist() == [1, 0, 0, 1, 1]
    assert pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros
    with torch.device("meta"):
        assert torch.zeros(1).is_meta and nn.Linear(1, 1).weight.is_meta
    assert not stand_in_job.changes


def check_a_script_that_insists_is_told_yes_and_libraries_are_not():
    if not torch.cuda.is_available():
        sys.exit("This needs a GPU.")
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    assert as_a_library("torch.cuda.is_available(), torch.cuda.device_count()") == (False, 0)


def check_a_library_that_insists_is_told_yes_unless_it_only_probes():
    def answers(package, source):
        file = pathlib.Path(f"site-packages/{package}.py").absolute()
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"import torch\n{source}\nlater = torch.cuda.is_available()\n")
        return runpy.run_path(str(file), run_name=package)["later"]

    assert answers("insists", "assert torch.cuda.is_available()\ntorch.cuda.Stream().synchronize()")
    assert not answers("probes", "try:\n assert torch.cuda.is_available()\nexcept AssertionError:\n pass")


def check_tensors_and_modules():
    for device in ("cuda", "cuda:1", 0, torch.device("cuda", 0)):
        made = [
            torch.ones(2).to(device, torch.half),
            torch.ones(2).to(device=device, non_blocking=True),
            torch.ones(2).pin_memory().cuda(device),
            torch.tensor([1], device=device),
            torch.randn_like(torch.ones(2), device=device),
            torch.ones(2).new_zeros(2, device=device),
            torch.empty(2, pin_memory=True),
            torch.randperm(3, device=device, generator=torch.Generator(device=device)),
            nn.Linear(1, 1).to(device).cuda(device).weight,
            nn.Linear(1, 1, device=device).to_empty(device=device).weight,
        ]
        assert {each.device.type for each in made} == {"cpu"}
    assert isinstance(torch.default_generator, torch.Generator)
    assert torch.cuda.LongTensor([1]).type(torch.cuda.FloatTensor).type("torch.cuda.HalfTensor").dtype == torch.half
    with torch.device("cuda"):
        assert nn.Linear(1, 1).weight.is_cpu
    torch.set_default_device("cuda")
    assert torch.ones(1).is_cpu
    torch.set_default_device(None)
    assert [change[0] for change in stand_in_job.changes].count("device") == 1


def check_a_wrong_device_still_fails():
    for wrong in (-1, "gpu", "cuda:x"):
        try:
            torch.ones(1).to(wrong)
        except RuntimeError:
            continue
        raise AssertionError(wrong)


def check_loading():
    from safetensors.torch import load_file, save_file

    file = io.BytesIO()
    torch.save(torch.ones(1), file)
    for place in ("cuda:0", torch.device("cuda"), {"cpu": "cuda:1"}, lambda storage, _: storage.cuda(0)):
        assert torch.load(io.BytesIO(file.getvalue()), map_location=place).item() == 1
    save_file({"one": torch.ones(1)}, "one.safetensors")
    assert load_file("one.safetensors", device="cuda:0")["one"].item() == 1


def check_the_runtime():
    torch.cuda.set_device("cuda:1")
    torch.cuda.manual_seed_all(0)
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), torch.cuda.Stream()
    start.record()
    with torch.cuda.device(0), torch.cuda.stream(stream):
        torch.cuda.current_stream().wait_stream(stream)
    end.record()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert start.elapsed_time(end) > 0 and torch.cuda.current_device() == 1 and torch.cuda.max_memory_allocated() == 0
    assert torch.cuda.get_device_capability()[0] == torch.cuda.get_device_properties(0).major == 8
    assert torch.cuda.is_bf16_supported() and torch.cuda.get_device_name(0)
    torch.accelerator.set_device_index(0)
    torch.accelerator.synchronize()
    assert torch.ones(1).to(torch.accelerator.current_accelerator()).is_cpu


def check_autocast_and_scalers():
    layer = nn.Linear(2, 2)
    for context, dtype in (
        (torch.autocast("cuda"), torch.half),
        (torch.cuda.amp.autocast(), torch.half),
        (torch.amp.autocast(device_type="cuda", dtype=torch.bfloat16), torch.bfloat16),
        (torch.autocast("cuda", torch.float32), torch.float32),
    ):
        with context:
            product = torch.utils.checkpoint.checkpoint(layer, torch.ones(2), use_reentrant=False)
            with torch.autocast("cuda", enabled=False):
                assert layer(torch.ones(2)).dtype == torch.float32
        assert product.dtype == dtype
        product.sum().backward()
    for scaler in (torch.amp.GradScaler(), torch.amp.GradScaler("cuda"), torch.cuda.amp.GradScaler()):
        assert scaler.scale(torch.ones(())) == 65536
    assert not torch.cuda.amp.GradScaler(enabled=False).is_enabled()


def check_kernels():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    torch.backends.cuda.matmul.allow_tf32 = True
    layer, rows = nn.Linear(2, 2), torch.ones(1, 1, 2, 2)
    optimizer = torch.optim.AdamW(layer.parameters(), fused=True, capturable=True)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        nn.functional.scaled_dot_product_attention(layer(rows), rows, rows, dropout_p=0.1).sum().backward()
    optimizer.step()

    @torch.compile(mode="max-autotune", fullgraph=True)
    def shifted(rows):
        return padded(rows).cuda() + torch.ones(5, device="cuda").to("cuda")

    assert shifted(torch.ones(1)).tolist() == [2, 1, 1, 2, 2]
    assert {"tf32", "torch.compile", "sdpa_kernel"} <= {change[0] for change in stand_in_job.changes}


def check_engines():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    store = dist.FileStore("store", 1)
    dist.init_process_group("nccl", store=store, rank=0, world_size=1, device_id=torch.device("cuda:0"))
    dist.barrier(dist.new_group(backend="nccl"), device_ids=[0])
    dist.all_reduce(torch.ones(1), dist.ReduceOp.AVG)
    for wrap in (
        lambda model: nn.parallel.DistributedDataParallel(model, device_ids=[0], output_device=0),
        lambda model: nn.DataParallel(model, device_ids=[0, 1]),
        lambda model: FullyShardedDataParallel(model, device_id=torch.cuda.current_device(), sync_module_states=True),
        FullyShardedDataParallel,
        lambda model: fully_shard(model, mesh=init_device_mesh("cuda", (1,))),
        fully_shard,
    ):
        model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
        wrap(model.cuda())(torch.rand(2, 2)).sum().backward()
    dist.destroy_process_group()


stand_in_job.report({name: each for name, each in globals().items() if name.startswith("check_")})
