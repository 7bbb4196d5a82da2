"""The reaches with which trackers look into torch's graphs, loaders, modules and schedulers."""

import json

import pytest
from support import in_stack

PROBE = """
    import json, datasets, torch
    from datasets.distributed import split_dataset_by_node
    from torch.optim import lr_scheduler
    from harness.runtime.integrations.torch import compiler
    from harness.runtime.integrations.torch import dispatch
    from harness.runtime.integrations.torch import loaders
    from harness.runtime.integrations.torch import modules
    from harness.runtime.integrations.torch import nodes
    from harness.runtime.integrations.torch import schedulers, tensors

    weight = torch.ones(2, 3, requires_grad=True)
    node = weight.log_softmax(-1).grad_fn
    found = {"node": [nodes.Node(node).saved("dim"), nodes.Node(node).shape]}

    numbers = []
    class Numbering(dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, run, _types, arguments=(), keywords=None):
            numbers.append((str(run), dispatch.latest_node(), dispatch.running_node()))
            return run(*arguments, **(keywords or {}))
    with Numbering():
        weight.sin().sum().backward()
    of = {name: (latest, running) for name, latest, running in numbers}
    found["backward"] = [of["aten.sin.default"][0] == of["aten.cos.default"][1], of["aten.sin.default"][1]]

    called = []
    for owner, name in (loaders.next_batch(), loaders.fetch_rows()):
        usual = getattr(owner, name)
        setattr(owner, name, lambda *given, usual=usual, name=name: called.append(name) or usual(*given))
    next(iter(torch.utils.data.DataLoader([1])))
    stream = datasets.Dataset.from_dict({"a": [1]}).to_iterable_dataset()
    found["loaders"] = [called, *map(loaders.parts_of_stream, (stream, split_dataset_by_node(stream, 0, 3)))]

    layer, names = torch.nn.Identity(), []
    with modules.Operations(lambda name, _: names.append(name)):
        inside = compiler.dispatch_modes()
        weight.sin()
    found["operations"] = [names[0], inside, compiler.dispatch_modes()]
    found["replicas"] = list(map(modules.is_replica, (layer, layer._replicate_for_data_parallel())))

    with torch._subclasses.FakeTensorMode():
        found["faked"] = compiler.is_recording()

    found["engine"] = [dispatch.is_in_engine()]
    with weight.register_hook(lambda _: found["engine"].append(dispatch.is_in_engine())):
        weight.sum().backward()

    means = []
    def loss(row):
        means.append([compiler.is_recording(), compiler.untransformed_mean(row.sum())])
        return row.sum()
    torch.vmap(torch.func.grad(loss))(torch.tensor([[1.0, 1.0], [3.0, 3.0]]))
    found["transforms"] = [means[0][0], float(means[0][1]), compiler.is_recording()]

    optimizer = torch.optim.SGD([weight], 0.1)
    parts = [lr_scheduler.ConstantLR(optimizer), lr_scheduler.ConstantLR(optimizer)]
    inner, milestones = schedulers.parts_of(lr_scheduler.SequentialLR(optimizer, parts, [4]))
    found["schedulers"] = [inner == parts, milestones, isinstance(parts[0], schedulers.scheduler_base())]
    found["writes"] = [tensors.writes(weight), optimizer.step(), tensors.writes(weight)]
    print(json.dumps(found))
"""
EXPECTED = {
    "node": [-1, [2, 3]],
    "backward": [True, None],
    "loaders": [["__next__", "fetch"], 1, 3],
    "operations": ["aten::sin", 1, 0],
    "faked": True,
    "engine": [False, True],
    "replicas": [False, True],
    "transforms": [True, 4, False],
    "schedulers": [True, [4], True],
    "writes": [0, None, 1],
}


@pytest.fixture(scope="module")
def seen():
    return json.loads(in_stack(PROBE).splitlines()[-1])


@pytest.mark.parametrize("reach", EXPECTED)
def test_a_reach_still_works(seen, reach):
    assert seen[reach] == EXPECTED[reach]
