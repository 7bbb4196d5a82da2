"""From an image file to the vision tower's input."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterable

import numpy as np
import torch
from conversations import Conversation
from PIL import Image, ImageOps

from harness.job import InputError, Job

# CLIP's statistics for red, green and blue.
MEAN = (0.48145466, 0.4578275, 0.40821073)
DEVIATION = (0.26862954, 0.26130258, 0.27577711)
CHECKED_AT_ONCE = 256
MOST_PIXELS = 250_000_000  # phones take 200 million, which Pillow's own limit refuses
Image.MAX_IMAGE_PIXELS = MOST_PIXELS


def pixels(path: str, place: str, size: int) -> Any:
    """[3, size, size]: the whole image, stretched to a square."""
    image = open_rgb(path, place).resize((size, size), Image.Resampling.BICUBIC)
    values = torch.from_numpy(np.array(image)).float() / 255
    return ((values - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(2, 0, 1)


def open_rgb(path: str, place: str, draft: bool = False) -> Any:
    """Upright, as a viewer shows it. Transparency is dropped and not blended, as upstream does."""
    try:
        with Image.open(path) as file:
            if file.width * file.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            if draft:
                file.draft("RGB", (1, 1))
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
                image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
            return image.convert("RGB")
    except Image.DecompressionBombError:
        raise InputError(f"{place}: {path} has more than {MOST_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{place}: {path} is no readable image ({error}). Replace it, or remove the row.") from None


def check_images(job: Job, conversations: Iterable[Conversation]) -> None:
    """Decode each image once, so that a damaged one stops the job now and not hours in. The ranks share the work."""
    places = {path: each.place for each in conversations for path in each.images}
    own = list(places)[job.rank :: job.ranks]
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(own), CHECKED_AT_ONCE):
            paths = own[start : start + CHECKED_AT_ONCE]
            list(pool.map(lambda path: open_rgb(path, places[path], draft=True).close(), paths))
            job.progress()
