# For device=cuda. torch's wheels bring their own CUDA libraries; the toolkit and g++ are for DeepSpeed's compiled ops.
#   docker build -f docker/cuda.Dockerfile -t harness-cuda docker
ARG BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04
FROM ${BASE}
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ libgomp1 ninja-build \
    && rm -rf /var/lib/apt/lists/*
