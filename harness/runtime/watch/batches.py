"""Reads one micro-batch, given as numpy arrays."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass
from typing import Mapping, Sequence

import numpy as np

from harness.runtime.watch.steps import Row, Share

NO_LABEL = -100
TARGETS = "targets of the loss"  # the key of those that the model itself was not given
# Under these names, transformers is given what follows from the padding and not from the sample.
_LAYOUT = ("attention_mask", "position_ids")
_VALUES_KEPT = 16


@dataclass(frozen=True)
class Reader:
    label_names: Sequence[str]
    is_causal: bool = False
    padding: Sequence[int] = ()
    end_tokens: Sequence[int] = ()

    def add(self, share: Share, batch: Mapping[str, np.ndarray], loss: float) -> None:
        share.rows += self._rows({name: array for name, array in batch.items() if name != TARGETS})
        tokens = batch.get("input_ids")
        labels = next((batch[name] for name in ("labels", *self.label_names) if name in batch), None)
        if labels is None and TARGETS in batch:
            labels = _beside(tokens, batch[TARGETS]) if self.is_causal else batch[TARGETS]
        if labels is None:
            return
        is_text = self.is_causal and tokens is not None and tokens.ndim == 2 and tokens.shape == labels.shape
        count = int(((labels[:, 1:] if is_text else labels) != NO_LABEL).sum())
        share.labels = (share.labels or 0) + count
        share.label_counts.append(count)
        share.lost_to_no_labels |= not count and math.isnan(loss)
        if is_text:
            self._count_ends(share, tokens, labels, _attended(batch, tokens))

    def some_values(self, batch: Mapping[str, np.ndarray], number: int) -> dict[str, list[float]]:
        """A few values of each array of floats. Its shape is in its key, and so is the checksum of any other array."""
        found: dict[str, list[float]] = {}
        for name, array in batch.items():
            if _is_whole(array):
                found[f"{number} {name} {zlib.crc32(array.tobytes())}"] = []
            else:
                values = array.ravel()[:: array.size // _VALUES_KEPT | 1][:_VALUES_KEPT]
                found[f"{number} {name} {array.shape}"] = np.nan_to_num(values.real).tolist()
        return found

    def _count_ends(self, share: Share, tokens: np.ndarray, labels: np.ndarray, attended: np.ndarray | None) -> None:
        is_end = np.isin(tokens, self.end_tokens)
        closing = is_end[:, 1:] & (labels[:, :-1] != NO_LABEL)
        if attended is not None:
            closing &= attended[:, 1:]
        else:  # a run of them that reaches the row's end may be all padding
            closing &= ~np.logical_and.accumulate(is_end[:, ::-1], axis=1)[:, ::-1][:, 1:]
        learned = int(np.isin(labels[:, 1:], self.end_tokens).sum())
        share.ends += max(int(closing.sum()), learned)
        share.ends_learned += learned

    def _rows(self, batch: Mapping[str, np.ndarray]) -> list[Row]:
        first = batch.get("input_ids", next(iter(batch.values()), None))
        if first is None:
            return []
        arrays = {
            name: array
            for name, array in sorted(batch.items())
            if array is first or (len(array) == len(first) and not _is_mask(array) and not name.endswith(_LAYOUT))
        }
        # Beside tokens, floats are padded in ways of the job's own.
        exact = {name: array for name, array in arrays.items() if _is_whole(array) or "input_ids" not in arrays}
        stable = {name: array for name, array in arrays.items() if _is_whole(array)}
        if "input_ids" in stable and "labels" in stable and first.shape == stable["labels"].shape:
            labels = stable.pop("labels")
            stable["input_ids"] = np.where(labels == NO_LABEL, first, labels)
        return [Row(self._checksum(exact, row), self._checksum(stable or exact, row)) for row in range(len(first))]

    def _checksum(self, arrays: Mapping[str, np.ndarray], row: int) -> int:
        checksum = 0
        for array in arrays.values():
            values = np.atleast_1d(array[row])
            if array.ndim > 1:
                unwanted = values == 0
                for filler in (NO_LABEL, *self.padding) if _is_whole(array) else ():
                    unwanted |= values == filler
                values = values[~unwanted]
            checksum = zlib.crc32(values.tobytes(), checksum + 1 & 0xFFFFFFFF)
        return checksum


def _beside(tokens: np.ndarray | None, targets: np.ndarray) -> np.ndarray:
    """A loss is given each position's next token. As labels, they stand beside the tokens that they are."""
    if tokens is None or tokens.ndim != 2 or targets.size not in (tokens.size, tokens.size - len(tokens)):
        return targets
    labels = np.full(tokens.shape, NO_LABEL)
    labels[:, 1:] = targets.reshape(len(tokens), -1)[:, : tokens.shape[1] - 1]
    return labels


def _attended(batch: Mapping[str, np.ndarray], tokens: np.ndarray) -> np.ndarray | None:
    mask = batch.get("attention_mask")
    return mask != 0 if mask is not None and mask.shape == tokens.shape else None


def _is_mask(array: np.ndarray) -> bool:
    return array.dtype.kind == "b" and array.ndim > 1


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind in "iub"
