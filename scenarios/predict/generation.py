"""Generates answers in batches. With greedy decoding, a row's answer does not depend on the rows beside it."""

from __future__ import annotations

import contextlib
import itertools
import time
from typing import Any, Container, Iterable

import torch
from journal import Answer
from prompts import Encoder
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from harness.job import InputError, Job, suggest
from harness.job.torch import dtype

DEFAULT_NEW_TOKENS = 256
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
HEARTBEAT_SECONDS = 1.0


def generation_options(given: dict[str, Any]) -> dict[str, Any]:
    """Greedy unless the user asks for sampling, whatever the model's own generation config says."""
    known = [key for key in GenerationConfig().to_dict() if key[0] != "_"]
    for key in given:
        if key not in known:
            raise InputError(f'generate.{key}: transformers has no generation option "{key}".{suggest(key, known)}')
    options = {
        "max_new_tokens": DEFAULT_NEW_TOKENS,
        **{key: value for key, value in given.items() if value is not None},
    }
    # transformers refuses a whole number for these.
    options.update({key: float(options[key]) for key in ("temperature", "repetition_penalty") if key in options})
    options.setdefault("do_sample", any(key in options for key in SAMPLING))
    if not options["do_sample"] or options.get("temperature") == 0:
        options = {key: value for key, value in options.items() if key not in SAMPLING}
        options["do_sample"] = False
    return options


def batches(lengths: Iterable[int], size: int, skip: Container[int]) -> list[list[int]]:
    """Row numbers. Like lengths go together to save padding, the longest first so that a lack of memory shows early."""
    order = [row for row, _ in sorted(enumerate(lengths), key=lambda pair: -pair[1])]
    # Skipping after the split keeps the batches, and so the random draws, of a run that was never interrupted.
    left = ([row for row in order[start : start + size] if row not in skip] for start in range(0, len(order), size))
    return [rows for rows in left if rows]


class Generator:
    def __init__(self, job: Job, model: Any, encoder: Encoder, options: dict[str, Any]) -> None:
        self._job, self._model, self._tokenizer = job, model, encoder.tokenizer
        own = [] if encoder.as_llamafactory else _listed(model.generation_config.eos_token_id)
        self._stops = _listed(options.get("eos_token_id")) or list(dict.fromkeys(encoder.template.stops + own))
        self._options = {**options, "eos_token_id": self._stops, "pad_token_id": self._stops[0]}
        self._options.update(num_return_sequences=1, return_dict_in_generate=False)
        if "stop_strings" in options:
            self._options["tokenizer"] = self._tokenizer

    def rehearse(self) -> None:
        """One token. It tries the user's options, and shows what a rank computes in even if that gets no row."""
        ordinary = next(token for token in itertools.count() if token not in self._stops)
        try:
            self._generate([[ordinary]], {**self._options, "max_new_tokens": 1, "min_new_tokens": 0})
        except (ValueError, TypeError) as error:
            if not self._job.config.generate:
                raise
            given = ", ".join(f"generate.{key}={value}" for key, value in self._job.config.generate.items())
            raise InputError(f"transformers refuses to generate with {given}: {error}") from error

    def answer(self, sources: list[list[int]], number: int) -> list[Answer]:
        """`number` names the batch, so that sampling draws the same on whichever rank it runs."""
        torch.manual_seed(hash((self._job.config.seed, number)))
        answers = []
        for tokens in self._generate(sources, self._options):
            end = next((at for at, token in enumerate(tokens) if token in self._stops), len(tokens))
            text = self._tokenizer.decode(tokens[:end], skip_special_tokens=True)
            answers.append(Answer(text, tokens=end, ended=end < self._options["max_new_tokens"]))
        return answers

    def _generate(self, sources: list[list[int]], options: dict[str, Any]) -> list[list[int]]:
        device, width = self._job.device, max(map(len, sources))
        # A row is padded with its own first token. The repetition penalty ignores the mask, and would hit a pad token.
        ids = [source[:1] * (width - len(source)) + source for source in sources]
        mask = [[0] * (width - len(source)) + [1] * len(source) for source in sources]
        autocast = self._job.config.precision.autocast
        with contextlib.nullcontext() if autocast == "none" else torch.autocast(device, dtype=dtype(autocast)):
            output = self._model.generate(
                input_ids=torch.tensor(ids, device=device),
                attention_mask=torch.tensor(mask, device=device),
                logits_processor=LogitsProcessorList([Watch(self._job)]),
                **options,
            )
        return output[:, width:].tolist()


class Watch(LogitsProcessor):
    """Sees each token's logits, and changes none."""

    def __init__(self, job: Job) -> None:
        self._job, self._heard = job, time.monotonic()

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        # Greedy decoding would turn NaN into token 0, and go on.
        if self._job.config.guards.non_finite and scores.isnan().any():
            raise FloatingPointError("The model's logits hold NaN. Usual causes: fp16 overflow, or damaged weights.")
        if time.monotonic() - self._heard > HEARTBEAT_SECONDS:
            self._heard = time.monotonic()
            self._job.progress()
        return scores


def _listed(ids: Any) -> list[int]:
    return [] if ids is None else list(ids) if isinstance(ids, (list, tuple)) else [ids]
