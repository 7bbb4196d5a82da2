# The Debian images of the axis. The stack and its Python are mounted from the host's cache, so they are not in here.
#   docker build -f docker/debian.Dockerfile --build-arg BASE=debian:11-slim -t harness-debian11 docker
ARG BASE=debian:12-slim
FROM ${BASE}
# A release's versions are the point of the image, and pinned ones leave Debian's archive.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 libstdc++6 zlib1g \
    && rm -rf /var/lib/apt/lists/*
