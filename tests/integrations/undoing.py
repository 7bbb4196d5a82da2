"""Trains a step, looks at all that the harness has put into the libraries, undoes it, and looks again."""

import inspect
import json
import os
import pickle
import sys

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
arguments = TrainingArguments("trained", max_steps=1, use_cpu=True, report_to="none", save_strategy="no")
Trainer(LlamaForCausalLM(config), arguments, train_dataset=[{"input_ids": [1, 2], "labels": [1, 2]}] * 8).train()
registry = next(module for name, module in sys.modules.items() if name.endswith("harness.runtime.instrument.registry"))
OURS = registry.__name__.partition(".")[0]
NO_LIBRARIES = (OURS, "__main__", "__mp_main__")


def is_ours(value):
    """By where its code was written, whatever it says of itself."""
    value = value.__func__ if type(value) in (classmethod, staticmethod) else value
    return type(value) is type(is_ours) and value.__globals__.get("__name__", "").startswith(f"{OURS}.")


def ours_in_libraries():
    modules = {name: each for name, each in list(sys.modules.items()) if name.partition(".")[0] not in NO_LIBRARIES}
    owners = {name: each for name, each in modules.items() if hasattr(each, "__dict__")}
    for name, module in list(owners.items()):
        classes = [each for each in list(vars(module).values()) if issubclass(type(each), type)]
        owners |= {f"{name}.{each.__name__}": each for each in classes if each.__module__ == name}
    names = ((path, owner, *item) for path, owner in owners.items() for item in list(vars(owner).items()))
    return {f"{path}.{name}": (owner, name, value) for path, owner, name, value in names if is_ours(value)}


def tried(function, *given):
    try:
        return function(*given)
    except (ValueError, TypeError, AttributeError, pickle.PicklingError):
        return None


def looks(owner, name):
    function = getattr(owner, name, None)
    return tried(inspect.signature, function), tried(lambda: pickle.loads(pickle.dumps(function)) == function)


patched = ours_in_libraries()
wrappers = {path: getattr(value, "__func__", value) for path, (_, _, value) in patched.items()}
wrappers = {path: each for path, each in wrappers.items() if hasattr(each, "__wrapped__")}
assigned = {(id(owner()), name) for owner, name, _ in registry._assigned}
own = {path: (owner, name) for path, (owner, name, _) in patched.items() if (id(owner), name) in assigned}
before = {path: looks(*own[path]) for path in own.keys() & wrappers.keys()}
registry.undo()
after = {path: looks(*own[path]) for path in before}
left = ours_in_libraries()
found = {
    "patched": sorted(patched),
    # A subclass's wrapper is rightly around the one that it inherits.
    "twice": [path for path in before if is_ours(wrappers[path].__wrapped__) and own[path][1] in vars(own[path][0])],
    "signature": [path for path in before if after[path][0] not in (None, before[path][0])],
    "pickle": [path for path in before if after[path][1] and not before[path][1]],
    # A module that was imported later may have taken a wrapper by name, which now only calls its original.
    "left": [path for path in left if path in own or not any(left[path][2] is each for each in wrappers.values())],
}
print("\nfound:", json.dumps(found), flush=True)
os._exit(0)
