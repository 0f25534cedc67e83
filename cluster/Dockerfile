# One image for Ray's nodes, job submitters, MLflow and serving. From the repository's root:
#   docker build -f cluster/Dockerfile -t nli-dist:0.1.0-cuda .
#   docker build -f cluster/Dockerfile -t nli-dist:0.1.0-cpu --build-arg TORCH_INDEX_URL=... .
FROM python:3.11-slim-bookworm AS requirements

# Only this list goes on to the image, so that an edit elsewhere in pyproject.toml does not install everything again.
COPY pyproject.toml ./
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb')); \
print(*sorted({*p['build-system']['requires'], *p['project']['dependencies'], *p['project']['optional-dependencies']['server']}), sep='\n')" \
    > /requirements.txt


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

COPY --from=requirements /requirements.txt ./
RUN pip install --use-pep517 -c constraints.txt -r requirements.txt

# Even with usage statistics off, a Ray head asks cloud metadata addresses who hosts it, and tells Ray's makers that it started.
# No setting stops that, so the module that does both is disabled. If Ray is ever reinstalled, the file in HOME still prevents
# the first of the two. `ray up` replaces that file with its own.
RUN module=$(python -c 'import ray.dashboard.modules.usage_stats.usage_stats_head as module; print(module.__file__)') \
    && echo 'UsageStatsHead.is_enabled = classmethod(lambda cls: False)' >> "$module" \
    && echo '{}' > /home/nli/ray_bootstrap_config.yaml \
    && chown nli:nli /home/nli/ray_bootstrap_config.yaml

COPY pyproject.toml README.md ./
COPY nli_dist nli_dist
RUN pip install --no-deps --no-build-isolation . && rm -rf build nli_dist nli_dist.egg-info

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
