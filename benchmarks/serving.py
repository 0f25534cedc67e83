"""Compare `nli-dist serve` with `mlflow models serve`, and then watch it through promotions and many requests.

    python -m benchmarks.serving PAIRS [--seconds 15] [--rounds 3] [--soak 100000] [--encoder NAME]

PAIRS is a labelled set, such as SNLI's test set. Two versions are registered, each after one step of training on it.
Every client sends one pair, and the next as soon as it has the answer. The clients share the cores with the server.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import psutil
import pyarrow as pa
import requests

import nli_dist
from benchmarks.watch import print_table
from cluster.local_cluster import free_port
from nli_dist.cluster.connection import local_cores
from nli_dist.cluster.private_cluster import end_marked_processes
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve
from nli_dist.tracking.registry import RegisteredModel

MODEL, OURS, CLIENTS = "models:/nli@champion", "nli-dist serve", 32
_MARK = "NLI_DIST_BENCHMARK_SERVER"
Pair = dict[str, str]


@dataclass
class Load:
    """What some clients saw."""

    seconds: float = 0.0
    latencies: list[float] = field(default_factory=list)
    failures: int = 0
    probabilities: dict[int, list[float]] = field(default_factory=dict)
    """The last answer for each pair, by its position."""
    version: int | None = None


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    url: str
    is_ours: bool

    async def ask(self, session: aiohttp.ClientSession, pair: Pair) -> dict[str, Any] | None:
        route, key = ("predict", "records") if self.is_ours else ("invocations", "dataframe_records")
        with suppress(aiohttp.ClientError):
            async with session.post(f"{self.url}/{route}", json={key: [pair]}) as response:
                return await response.json() if response.status == 200 else None
        return None

    async def load(self, pairs: Sequence[Pair], goes_on: Callable[[Load], bool], clients: int = CLIENTS) -> Load:
        seen, turns, began = Load(), cycle(enumerate(pairs)), time.perf_counter()

        async def client(session: aiohttp.ClientSession) -> None:
            while goes_on(seen):
                (position, pair), sent = next(turns), time.perf_counter()
                if body := await self.ask(session, pair):
                    seen.latencies.append(time.perf_counter() - sent)
                    (answer,) = body["results" if self.is_ours else "predictions"]
                    seen.probabilities[position] = [value for _, value in sorted(answer["probabilities"].items())]
                    seen.version = body.get("model", {}).get("version")
                else:
                    seen.failures += 1
                seen.seconds = time.perf_counter() - began

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))
        return seen

    def megabytes(self) -> float:
        """Return the resident memory of all of the server's processes."""
        root = psutil.Process(self.process.pid)
        return sum(each.memory_info().rss for each in (root, *root.children(recursive=True))) / 1e6


@contextmanager
def running(words: str, variables: Mapping[str, str], folder: Path) -> Iterator[Server]:
    port, programs = free_port(), Path(sys.executable).parent
    own = {_MARK: str(port), "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with (log := folder / f"{port}.log").open("wb") as file:
        command = [*words.split(), "--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(command, env=os.environ | variables | own, stdout=file, stderr=file)
    server = Server(process, f"http://127.0.0.1:{port}", words.startswith(OURS))
    try:
        while True:
            with suppress(OSError):
                if requests.get(f"{server.url}/health", timeout=60).ok:
                    break
            if process.poll() is not None:
                sys.exit(f"{words} did not start:\n{log.read_text()}")
            time.sleep(0.5)
        yield server
    finally:
        process.terminate()
        process.wait()
        end_marked_processes(_MARK, str(port))


def milliseconds(latencies: Sequence[float]) -> list[str]:
    return [f"{1000 * value:.0f}" for value in np.quantile(latencies, [0.5, 0.99])]


async def compare(servers: Mapping[str, Server], pairs: Sequence[Pair], seconds: float, rounds: int) -> None:
    """Load the servers in turn. A ratio is the median over the rounds, against the fastest of MLflow's servers in each."""
    loads: dict[str, list[Load]] = {name: [] for name in servers}
    for server in servers.values():
        await server.load(pairs, lambda seen: seen.seconds < seconds / 2)  # This warms it up.
    for _ in range(rounds):
        for name, server in servers.items():
            loads[name].append(await server.load(pairs, lambda seen: seen.seconds < seconds))
    rates = {name: np.array([len(each.latencies) / each.seconds for each in own]) for name, own in loads.items()}
    best = np.max([rates[name] for name in servers if not servers[name].is_ours], axis=0)
    ours, rows = loads[OURS][0].probabilities, []
    for name, own in loads.items():
        shared = ours.keys() & own[0].probabilities.keys()
        difference = max(np.abs(np.subtract(ours[at], own[0].probabilities[at])).max() for at in shared)
        ratios = rates[name] / best
        rows.append(
            [
                name,
                f"{np.median(rates[name]):.0f}",
                f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
                *milliseconds([value for each in own for value in each.latencies]),
                f"{difference:.0e}",
                str(sum(each.failures for each in own)),
            ]
        )
    latency = ["median ms", "99th percentile ms"]
    print_table(["server", "requests a second", "ratio", *latency, "largest difference", "failures"], rows)


async def switch(server: Server, pairs: Sequence[Pair]) -> None:
    """Move the alias and move it back, under load, and time how long the first answer of the new version takes."""
    rows = []
    for name, version, move in [
        ("promotion", 2, lambda: RegisteredModel("nli").set_champion(2, 1)),
        ("rollback", 1, lambda: nli_dist.rollback("nli")),
    ]:
        moving = asyncio.create_task(asyncio.to_thread(move))
        seen = await server.load(pairs, lambda seen, wanted=version: seen.version != wanted and seen.seconds < 120)
        await moving
        rows.append([name, f"{seen.seconds:.1f}", str(len(seen.latencies)), str(seen.failures)])
    print_table(["under load", "seconds to take effect", "requests meanwhile", "failures"], rows)


async def beside_a_document(server: Server, pairs: Sequence[Pair]) -> None:
    """Time one client's short requests, alone and while the server reads a document of about 500,000 characters."""
    document = " ".join(pair["premise"] for pair in islice(cycle(pairs), 20_000))[:500_000]
    alone = await server.load(pairs, lambda seen: seen.seconds < 5, clients=1)
    async with aiohttp.ClientSession() as session:
        long = asyncio.create_task(server.ask(session, pairs[0] | {"premise": document}))
        beside = await server.load(pairs, lambda _: not long.done(), clients=1)
    assert long.result(), "The long document was refused."
    named = {"alone": alone, f"beside a document that took {beside.seconds:.0f} s": beside}
    rows = [[name, *milliseconds(each.latencies), f"{1000 * max(each.latencies):.0f}"] for name, each in named.items()]
    print_table(["one client", "median ms", "99th percentile ms", "slowest ms"], rows)


async def soak(server: Server, pairs: Sequence[Pair], count: int) -> None:
    rows, done = [["0", f"{server.megabytes():.0f}", "0"]], 0
    for _ in range(10):
        seen = await server.load(pairs, lambda seen: len(seen.latencies) + seen.failures < count // 10)
        done += len(seen.latencies)
        rows.append([f"{done:,}", f"{server.megabytes():.0f}", str(seen.failures)])
    print_table(["further requests", "MB in all of the server's processes", "failures"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", metavar="PAIRS")
    parser.add_argument("--encoder", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves out the comparison")
    parser.add_argument("--soak", type=int, default=0, help="the number of requests over which to watch the memory")
    given = parser.parse_args()
    pairs = pa.concat_tables(PairReader(resolve(given.pairs))).select(["premise", "hypothesis"]).to_pylist()
    pairs = [pairs[at] for at in np.random.default_rng(0).permutation(len(pairs))]
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, cores = Path(name), local_cores()
        os.environ.update(MLFLOW_TRACKING_URI=f"sqlite:///{folder}/mlflow.db", MLFLOW_REGISTRY_URI="")
        recipe = {"encoder": given.encoder, "data.train": given.pairs, "data.validation": 30, "train.max_steps": 1}
        for seed in (1, 2):
            nli_dist.train(None, recipe | {"seed": seed, "output_dir": f"{folder}/{seed}", "mlflow.register": "nli"})
        RegisteredModel("nli").set_champion(1, None)
        ours = stack.enter_context(running(f"{OURS} {MODEL}", {}, folder))
        if given.rounds:
            with ExitStack() as peers:
                servers = {OURS: ours}
                if cores > 1:
                    name = f"{OURS} --replicas {cores}"
                    servers[name] = peers.enter_context(running(f"{name} {MODEL}", {}, folder))
                for workers in sorted({1, cores}):
                    words = f"mlflow models serve -m {MODEL} --env-manager local --workers {workers}"
                    threads = {"OMP_NUM_THREADS": str(cores // workers)}
                    name = f"mlflow models serve --workers {workers}"
                    servers[name] = peers.enter_context(running(words, threads, folder))
                asyncio.run(compare(servers, pairs, given.seconds, given.rounds))
        asyncio.run(switch(ours, pairs))
        asyncio.run(beside_a_document(ours, pairs))
        if given.soak:
            asyncio.run(soak(ours, pairs, given.soak))


if __name__ == "__main__":
    main()
