"""Jobs whose verdicts once rested on a name, or on which library they call. The first argument names one."""

import copy
import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Net(nn.Module):
    """Its layers, and its inputs, have names that say nothing."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.a = function, nn.ModuleList(layers)

    def forward(self, *given):
        return self.function(*self.a, *given)


def fit(model, loss_of=None, steps=6, optimizer=None):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(steps):
        x = torch.randn(16, 8)
        optimizer.zero_grad()
        (loss_of() if loss_of else F.mse_loss(model(x), x.sum(1, keepdim=True))).backward()
        optimizer.step()
    return optimizer


def fit_text(model, *beside):
    def loss_of():
        text = torch.randint(1, 50, (8, 13))
        return F.cross_entropy(model(text[:, :-1], *beside).flatten(0, 1), text[:, 1:].flatten())

    fit(model, loss_of)


def attend(x):
    return F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.05)


def autoencoder():
    def run(words, first, second, head, tokens):
        x = words(tokens)
        return head(second(x, first(x)[1])[0])

    fit_text(Net(run, nn.Embedding(50, 16), *(nn.GRU(16, 16, batch_first=True) for _ in "ab"), nn.Linear(16, 50)))


def reads_both_ways():
    layers = nn.Embedding(50, 16), nn.GRU(16, 16, batch_first=True, bidirectional=True), nn.Linear(32, 50)
    fit_text(Net(lambda words, read, head, tokens: head(read(words(tokens))[0]), *layers))


def experts_with_a_capacity():
    def run(words, gate, head, tokens):
        x = words(tokens).transpose(0, 1).flip(0)
        weights, chosen = gate(x).softmax(-1).max(-1)
        places = F.one_hot(chosen.flatten(), 2).cumsum(0).gather(1, chosen.view(-1, 1)).view_as(chosen)
        return head(x * (weights / places)[..., None]).flip(0).transpose(0, 1)

    fit_text(Net(run, nn.Embedding(50, 16), nn.Linear(16, 2), nn.Linear(16, 50)))


def numbered_documents():
    model = Net(lambda words, head, tokens, _: head(attend(words(tokens))), nn.Embedding(50, 16), nn.Linear(16, 50))
    fit_text(model, torch.arange(12).repeat(8, 1) // 4)


def numbered_turns():
    layers = nn.Embedding(50, 16), nn.Embedding(3, 16), nn.Linear(16, 50)
    model = Net(lambda words, kinds, head, tokens, turns: head(attend(words(tokens) + kinds(turns))), *layers)
    fit_text(model, torch.arange(12).repeat(8, 1) // 4)


def shifts_its_targets_again():
    def run(words, head, wanted, tokens):
        return F.cross_entropy(head(words(tokens))[:, :-1].flatten(0, 1), wanted[:, 1:].flatten())

    model = Net(run, nn.Embedding(50, 16), nn.Linear(16, 50))
    fit(model, lambda: model((text := torch.randint(1, 50, (8, 13)))[:, 1:], text[:, :-1]))


def nodes_of_a_graph():
    def run(layer, x, edges):
        return layer(x.index_add(0, edges[0], x[edges[1]]))

    model = Net(run, nn.Linear(8, 1))
    fit(model, lambda: model(torch.randn(16, 8), torch.randint(16, (2, 40))).square().mean())


def a_table_for_each_column():
    """A changed id is out of range here, which must end the copy alone."""

    def run(few, middle, many, rows):
        return few(rows[:, 0]) + middle(rows[:, 1]) + many(rows[:, 2])

    model = Net(run, *(nn.Embedding(size, 1) for size in (3, 2, 500)))
    fit(model, lambda: model(torch.stack([torch.randint(n, (32,)) for n in (3, 2, 500)], 1)).square().mean())


def hidden_teacher():
    model = Net(lambda layer, x: layer(x) + model.b[0](x), nn.Linear(8, 1))
    model.b = [nn.Sequential(nn.Linear(8, 1))]
    fit(model)


def loose_parameter():
    model, scales = nn.Linear(8, 1), [nn.Parameter(torch.ones(1))]
    fit(model, lambda: (model(torch.randn(16, 8)) * scales[0] - 1).square().mean())


def layer_made_in_each_call():
    fit(Net(lambda layer, x: layer(nn.Linear(8, 8)(x)), nn.Linear(8, 1)))


def sharded_scaler_clips_too_early():
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model, scaler = nn.Linear(8, 1), ShardedGradScaler("cpu", process_group=torch.distributed.group.WORLD)
    optimizer = torch.optim.Adam(model.parameters())
    for x in torch.randn(8, 16, 8):
        scaler.scale(F.mse_loss(model(x), x.sum(1, keepdim=True))).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def keeps_views():
    model, optimizer = nn.Linear(8, 1), None
    for _ in range(2):
        optimizer, kept = fit(model, steps=2, optimizer=optimizer), model.state_dict()
    model.load_state_dict(kept)


def writes_through_views():
    model = nn.Linear(8, 1)
    views, start = model.state_dict(), copy.deepcopy(model.state_dict())
    fit(model, steps=4)
    for name, each in views.items():
        each.lerp_(start[name], 0.5)
    model.load_state_dict(views)


def tunes_a_checkpoint(counts_on=False):
    model = nn.Linear(8, 1)
    fit(model, steps=2)
    torch.save({"a": model.state_dict(), "b": 2}, "a.pt")
    model, saved = nn.Linear(8, 1), torch.load("a.pt")
    model.load_state_dict(saved["a"])
    fit(model, steps=3)
    torch.save({"a": model.state_dict(), "b": saved["b"] * counts_on + 3}, "b.pt")


def counts_on_from_a_checkpoint():
    tunes_a_checkpoint(counts_on=True)


def loop_goes_on_from_a_checkpoint():
    model = nn.Linear(8, 1)
    torch.save({"a": model.state_dict(), "b": 4}, "a.pt")
    saved = torch.load("a.pt")
    model.load_state_dict(saved["a"])
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(saved["b"] + 1, 20):
        fit(model, steps=2, optimizer=optimizer)


def trainer_without_its_optimizer():
    import transformers as hf

    def train(steps, **options):
        model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2))
        arguments = hf.TrainingArguments("out", max_steps=steps, save_steps=2, save_only_model=True, use_cpu=True)
        hf.Trainer(model, arguments, train_dataset=rows).train(**options)

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (64, 8)).tolist()]
    train(2)
    train(4, resume_from_checkpoint=True)


def saved(write, is_stale):
    model = nn.Linear(8, 1)
    start = copy.deepcopy(model)
    fit(model, steps=4)
    write(start if is_stale else model)


def write_with(library, model):
    if library == "numpy":
        np.savez("model.npz", *(each.detach().numpy() for each in model.parameters()))
    elif library == "joblib":
        import joblib

        joblib.dump(model, "model.joblib")
    elif library == "save_model":
        from safetensors.torch import save_model

        save_model(model, "model.safetensors")
    elif library == "checkpoint":
        from torch.distributed import checkpoint

        checkpoint.save(model.state_dict(), checkpoint_id="checkpoint", no_dist=True)
    else:
        np.savetxt("model.txt", torch.cat([each.flatten() for each in model.state_dict().values()]))


def adapter_without_its_head():
    layers = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 2, False), nn.Linear(2, 8, False), nn.Linear(8, 1)
    model = Net(lambda base, down, up, head, x: head(base(x) + up(down(x))), *layers)
    fit(model, steps=4)
    torch.save({name: each for name, each in model.state_dict().items() if name[2] in "12"}, "adapter.pt")


name = sys.argv[1]
if name.startswith(("stale_", "fresh_")):
    saved(lambda model: write_with(name[6:], model), name.startswith("stale_"))
else:
    globals()[name]()
