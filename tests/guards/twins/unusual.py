"""Jobs that the guards once got wrong. The first argument names one. All are healthy but those under `FAULTY`."""

import gc
import multiprocessing
import os
import sys
import threading

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


def fit(model, steps=8, rate=0.05, each_step=lambda: None):
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=rate)
    for _ in range(steps):
        x = torch.randn(16, 8)
        nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
        optimizer.step()
        optimizer.zero_grad()
        each_step()


def experts():
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = MixtralForCausalLM(MixtralConfig(vocab_size=32, num_hidden_layers=1, num_local_experts=2, **sizes))
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in torch.randint(3, 32, (6, 4, 12)):
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained("experts")


def state_in_parameters():
    class Centred(nn.Linear):
        def __init__(self):
            super().__init__(8, 1)
            self.mean, self.moments, self.steps = (nn.Parameter(torch.zeros(each), False) for each in (8, (8, 8), ()))

        def forward(self, x):
            self.mean.data.lerp_(x.mean(0), 0.1)
            self.moments.data.lerp_(x.T @ x, 0.1)
            return super().forward(x - self.mean)

    model = Centred()
    fit(model, each_step=lambda: model.steps.add_(1))


def one_model_after_another():
    for _ in range(2):
        model = nn.Sequential(nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 1))
        fit(model, steps=3)
        del model
        gc.collect()


def template_called_for_its_shapes():
    template = nn.Linear(8, 4)
    width = template(torch.zeros(1, 8)).size(1)
    fit(nn.Sequential(nn.Linear(8, width), nn.Linear(width, 1)))


def template_beside_updates_by_hand():
    template = nn.Linear(8, 4)
    model = nn.Linear(template(torch.zeros(1, 8)).size(1), 1)
    for x in torch.randn(8, 16, 4):
        model.zero_grad()
        (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
        for weight in model.parameters():
            weight.data -= 0.05 * weight.grad


def encoder_beside_plain_tensors():
    encoder, weights = nn.Linear(8, 8).eval(), torch.zeros(8, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.05)
    for x in torch.randn(8, 16, 8):
        with torch.no_grad():
            features = encoder(x)
        (features @ weights - x.sum(1)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def first_groups_tie():
    policy = nn.Linear(8, 4)
    optimizer = torch.optim.Adam(policy.parameters())
    for step in range(6):
        chosen = policy(torch.randn(4, 8)).log_softmax(1)[:, 0]
        rewards = torch.randn(4) * (step > 3)
        (-(chosen - chosen.detach()).exp() * (rewards - rewards.mean())).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def gradient_penalty():
    maker, critic = nn.Linear(2, 8), nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
    of_maker, of_critic = (torch.optim.Adam(each.parameters(), 1e-3) for each in (maker, critic))
    for real in torch.randn(8, 16, 8):
        fake = maker(torch.randn(16, 2)).detach()
        between = torch.lerp(real, fake, torch.rand(16, 1)).requires_grad_()
        (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
        of_critic.zero_grad()
        (critic(fake).mean() - critic(real).mean() + (slope.norm(dim=1) - 1).square().mean()).backward()
        of_critic.step()
        of_maker.zero_grad()
        (-critic(maker(torch.randn(16, 2))).mean()).backward()
        of_maker.step()


def loss_of(model):
    return lambda weights, x: (torch.func.functional_call(model, weights, x) - x.sum(-1, keepdim=True)).square().mean()


def per_sample_gradients():
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for x in torch.randn(8, 16, 8):
        weights = {name: each.detach() for name, each in model.named_parameters()}
        gradients = torch.vmap(torch.func.grad(loss_of(model)), in_dims=(None, 0))(weights, x)
        for name, each in model.named_parameters():
            each.grad = gradients[name].clamp(-1, 1).mean(0) + 0.01 * torch.randn_like(each)
        optimizer.step()
        optimizer.zero_grad()


def functional(rate=0.05):
    model = nn.Linear(8, 1)
    weights = {name: each.detach() for name, each in model.named_parameters()}
    for x in torch.randn(20, 16, 8):
        gradients = torch.func.grad(loss_of(model))(weights, x)
        weights = {name: each - rate * gradients[name] for name, each in weights.items()}
    with torch.no_grad():
        torch.func.functional_call(model.eval(), weights, x)


def steps_in_backward():
    model = nn.Linear(8, 1)
    for each in model.parameters():
        own = torch.optim.Adam([each])
        each.register_post_accumulate_grad_hook(lambda _, own=own: own.step() or own.zero_grad())
    for x in torch.randn(100, 16, 8):
        nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()


def in_a_thread():
    def work():
        fit(nn.Linear(8, 1))
        with torch.device("meta"):
            nn.Linear(8, 1)(torch.empty(4, 8)).sum().backward()

    (thread := threading.Thread(target=work)).start()
    thread.join()


def evaluated(rows):
    x = torch.randn(200, 8)
    first = DataLoader(TensorDataset(x[:160], x[:160].sum(1, keepdim=True)), 16, shuffle=True)
    second = DataLoader(TensorDataset(x[rows], x[rows].sum(1, keepdim=True)), 16)
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for given, wanted in first:
        nn.functional.mse_loss(model(given), wanted).backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        for given, _ in second:
            model.eval()(given)


def measures_all_rows():
    evaluated(slice(None))


def measures_training_rows():
    evaluated(slice(40))


# FAULTY


def overlap_under_no_name():
    evaluated(slice(120, 200))


def functional_to_nan():
    functional(rate=1e10)


def predicts_nan():
    model = nn.Linear(8, 1).eval()
    nn.init.constant_(model.weight, torch.nan)
    with torch.no_grad():
        model(torch.randn(4, 8))


def stale_safetensors():
    from safetensors.torch import save_file

    model = nn.Linear(8, 1)
    kept = {name: each.clone() for name, each in model.state_dict().items()}
    fit(model)
    save_file(kept, "model.safetensors")


def forks_after_an_optimizer():
    torch.optim.SGD(nn.Linear(8, 1).parameters(), lr=0.1)
    child = multiprocessing.get_context("fork").Process(target=lambda: fit(nn.Linear(8, 1)))
    child.start()
    child.join()


def mesh_without_averaging():
    from torch.distributed.device_mesh import init_device_mesh

    init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))
    model = nn.Linear(8, 1)
    torch.manual_seed(torch.distributed.get_rank())
    fit(model)
    torch.distributed.barrier()


globals()[sys.argv[1]]()
