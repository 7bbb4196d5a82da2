"""A loop of its own, with flags of its own, for one process or for torchrun."""

import argparse
import os
import sys
import time

import common
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--dtype", default="float32")
parser.add_argument("--out", default=".")
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--then", choices=["nan", "hang", "raise", "abort", "unwrapped", "exit", "zero", "share", "pair"])
parser.add_argument("--local_rank")


def main():
    options = parser.parse_args()
    model = network = common.network()
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = network if options.then == "unwrapped" else torch.nn.parallel.DistributedDataParallel(network)
    assert options.then != "pair" or model is not network, "This needs two ranks."
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    dtype, steps = getattr(torch, options.dtype), 0
    for _ in range(options.epochs):
        for inputs, targets in common.loader(num_workers=options.workers):
            then = options.then if steps == 3 and os.environ.get("RANK", "1") == "1" else None
            if then == "hang":
                time.sleep(600)
            if then == "raise":
                inputs = inputs.half()
            if then == "abort":
                os.abort()
            with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                loss = torch.nn.functional.cross_entropy(model(inputs / (then != "nan")), targets)
            if options.then == "share":
                loss = loss / int(os.environ.get("WORLD_SIZE", 1))
            (loss * 0 if options.then == "zero" else loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
    common.say("steps", steps, common.fingerprint(network))
    torch.save(network.state_dict(), os.path.join(options.out, f"model{os.environ.get('RANK', '')}.pt"))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    sys.exit(7 if options.then == "exit" else 0)


if __name__ == "__main__":
    main()
