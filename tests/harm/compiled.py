"""Compiles a training in several ways, and prints for each what the compiler did and what was learned."""

import copy
import json
import pickle
import sys
import traceback
import warnings

import torch
import torch._dynamo
from torch import nn

graphs = []


def backend(graph, _inputs):
    graphs.append(len(graph.graph.nodes))
    return graph.forward


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        x = self.layer(x).tanh()
        torch._dynamo.graph_break()
        return x * 2


class Net(nn.Module):
    def __init__(self, middle=nn.Identity):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), middle(), nn.BatchNorm1d(8), middle(), nn.Linear(8, 1))

    def forward(self, x):
        return self.body(x)


def train(model, call=None, clip=None, update=None, whole=lambda step: step):
    optimizer = torch.optim.Adam(model.parameters())
    update = update(optimizer) if update else optimizer.step
    call = model if call is None else call

    def step(x):
        nn.functional.mse_loss(call(x), x.sum(1, keepdim=True)).backward()
        clip() if clip else nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        update()
        optimizer.zero_grad()

    step = whole(step)
    for x in torch.randn(8, 16, 8):
        step(x)
    with torch.no_grad():
        model.eval()
        call(x)
    return [float(each.detach().sum()).hex() for each in model.parameters()]


def compiled(function, **options):
    return torch.compile(function, backend=backend, **options)


def losses():
    """It comes first, since the watch marks losses only in a job's first steps."""

    def both(scores: torch.Tensor, wanted: torch.Tensor):
        return nn.functional.cross_entropy(scores, wanted) + nn.functional.mse_loss(scores, scores.detach() * 2)

    given = torch.randn(4, 3, requires_grad=True), torch.arange(4) % 3
    scripted = torch.jit.script(nn.CrossEntropyLoss()), torch.jit.script(both)
    ways = [*scripted, compiled(both, fullgraph=True), torch.fx.symbolic_trace(both)]
    return [float(each(*given).detach()).hex() for each in ways], torch.vmap(both)(*given).tolist()


def module():
    return train(model := Net(), compiled(model, fullgraph=True))


def with_graph_breaks():
    return train(model := Net(Broken), compiled(model))


def layers():
    model = Net()
    model.body[0] = compiled(model.body[0])
    return train(model)


def function():
    model = Net()
    return train(model, compiled(lambda x: model(x) + 1, fullgraph=True))


def clipping():
    model, is_whole = Net(), torch.__version__ >= "2.4"
    weights = list(model.parameters())
    return train(model, clip=compiled(lambda: nn.utils.clip_grad_norm_(weights, 1.0), fullgraph=is_whole))


def optimizer():
    return train(Net(), update=lambda made: compiled(lambda: made.step()))


def own_optimizer():
    class Plain(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for each in self.param_groups[0]["params"]:
                each.sub_(0.01 * each.grad)

    model = Net()
    made = Plain(model.parameters(), {})
    return train(model, update=lambda _: compiled(lambda: made.step(), fullgraph=torch.__version__ >= "2.4"))


def whole_step():
    return train(Net(Broken), whole=compiled)


def scripted_and_traced():
    @torch.jit.script
    def slope(y: torch.Tensor, x: torch.Tensor):
        return torch.autograd.grad([y], [x])[0]

    model, x = Net(), torch.ones(4, 8, requires_grad=True)
    found = train(model)
    traced = torch.jit.trace(copy.deepcopy(model), x)
    return found, slope(model(x).sum(), x).shape, len(list(traced.inlined_graph.nodes()))


def pickled():
    return [pickle.loads(pickle.dumps(each)) is each for each in (torch.save, nn.utils.clip_grad_norm_, sys.exit)]


def warned_and_raised():
    made = torch.optim.SGD(Net().parameters(), lr=0.1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.optim.lr_scheduler.StepLR(made, 1).step(1)
    try:
        Net()(torch.ones(2, 3))
    except RuntimeError as error:
        files = [each.filename for each in traceback.extract_tb(error.__traceback__)]
    return [each.filename for each in caught], files if sys.version_info >= (3, 11) else None


for name in sys.argv[1:]:
    torch.manual_seed(0)
    found = globals()[name]()
    counts = torch._dynamo.utils.counters
    breaks = sum(counts["graph_break"].values())
    print(
        json.dumps(
            {"name": name, "graphs": graphs, "frames": counts["frames"]["total"], "breaks": breaks, "got": found}
        )
    )
    graphs.clear()
    counts.clear()
    torch._dynamo.reset()
