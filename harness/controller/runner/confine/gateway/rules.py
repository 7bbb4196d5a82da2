"""Which HTTP requests only read."""

import re

import h11

# Reads that their protocols send as a POST: git's fetch, and the Hub's facts about files.
_READS = re.compile(rb"(/git-upload-pack|/api/[\w./-]+/paths-info/[^?]+)$")
_LFS = b"/info/lfs/objects/batch"
_SIGNED = re.compile(rb"[?&]([\w-]*signature|sig)=", re.IGNORECASE)


def is_read(request: h11.Request, body_start: bytes) -> bool:
    if request.method in (b"GET", b"HEAD", b"OPTIONS"):
        return not body_start and b"upgrade" not in dict(request.headers)  # as to a WebSocket
    if request.method == b"POST" and request.target.endswith(_LFS):
        return bool(re.search(rb'"operation"\s*:\s*"download"', body_start))
    return request.method == b"POST" and bool(_READS.search(request.target))


def is_signed(request: h11.Request) -> bool:
    """A service hands out such a URL for the storage behind it."""
    return bool(_SIGNED.search(request.target))
