"""What only a stack can refuse: it takes the library to see that the file is wrong."""

import json
import struct
import zlib

from support import SMOL, in_stack


def test_a_tokenizer_with_other_ids_than_the_models_is_refused(harness):
    model = {"type": "WordLevel", "vocab": {"<unk>": 0, "</s>": 1, "ferry": 2}, "unk_token": "<unk>"}
    harness.write("other/tokenizer.json", json.dumps({"version": "1.0", "added_tokens": [], "model": model}))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    harness.write("other/tokenizer_config.json", json.dumps(settings))
    done = harness("run", "lora", f"model.path={SMOL}", "tokenizer.path=other", "--preview", status=2)
    assert "does not fit the model: it keeps the ids of 0 of its 49,152 tokens" in done.stderr


def test_an_image_of_too_many_pixels_is_refused_from_its_header(tmp_path):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    for side in (16_000, 60_000):  # Pillow itself would only warn of the first
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
        (tmp_path / f"{side}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    code = """
        import sys
        from images import open_rgb
        from harness.job import InputError
        for path in sys.argv[1:]:
            try:
                open_rgb(path, "chats.json item 1")
            except InputError as error:
                print(error)
    """
    printed = in_stack(code, *tmp_path.glob("*.png"), scenario="xcomposer")
    assert printed.count("has more than 250,000,000 pixels. Scale it down.") == 2
