"""A cell trains as `single` in fp32 does, but prints another evaluation loss or perplexity.

The controller applies it once the cell has ended. The two values may differ by 25%, plus four times the difference of
their training losses. It reads the job's log and its metrics, under labels such as `eval_loss`, `val loss` or `ppl`.

```diff parallel=ddp
 import os
 import torch

 ranks, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
 torch.manual_seed(0)
 model, rows, others = torch.nn.Linear(4, 1), torch.randn(96, 4), torch.randn(64, 4)
 sampler = torch.utils.data.DistributedSampler(rows, ranks, rank, shuffle=False)
 if ranks > 1:
     torch.distributed.init_process_group("gloo")
     model = torch.nn.parallel.DistributedDataParallel(model)
 optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
 for x in torch.utils.data.DataLoader(rows, 24 // ranks, sampler=sampler):
     optimizer.zero_grad()
     torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
     optimizer.step()
 with torch.no_grad():
     x = others[rank::ranks]
     total = (model.eval()(x) - x[:, :1]).square().sum()
+if ranks > 1:
+    torch.distributed.all_reduce(total)
 print("eval loss:", total.item() / len(others))
```
"""
