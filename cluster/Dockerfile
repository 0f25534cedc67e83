# One image for Ray's nodes, job submitters, MLflow and serving. From the repository's root:
#   docker build -f cluster/Dockerfile -t nli-dist:0.1.0-cuda .
#   docker build -f cluster/Dockerfile -t nli-dist:0.1.0-cpu --build-arg TORCH_INDEX_URL=... .
FROM python:3.11-slim-bookworm

# Ray's VM launcher needs ssh and rsync, KubeRay's probes for older Ray need wget, and scale.compile needs a C++ compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 1000 nli \
    && useradd --uid 1000 --gid 1000 --create-home --shell /bin/bash nli

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /opt/nli-dist

# With no index given, pip takes its default torch, which on Linux brings CUDA's libraries with it.
# The index supplies torch alone, since it need not hold the pinned versions of torch's own requirements.
ARG TORCH_INDEX_URL=
COPY constraints.txt ./
RUN if [ -n "$TORCH_INDEX_URL" ]; then pip install --no-deps --index-url "$TORCH_INDEX_URL" -c constraints.txt torch; fi \
    && pip install -c constraints.txt torch

COPY pyproject.toml README.md ./
COPY nli_dist nli_dist
RUN pip install -c constraints.txt '.[server]' && rm -rf build nli_dist nli_dist.egg-info

# Some clusters mount the NVIDIA driver under /usr/local/nvidia.
ENV HOME=/home/nli \
    PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true
USER 1000:1000
WORKDIR /home/nli
COPY --chown=1000:1000 jobs jobs
CMD ["nli-dist", "--help"]
