"""Keep torch's rendezvous on loopback when the Ray cluster is on loopback.

Workers find each other through a `TCPStore`, which has no login and listens on every network interface, whatever
address it is passed. So rank 0 first opens a store on a loopback socket, and torch then reuses that store.
"""

import socket
from dataclasses import dataclass
from typing import Any

import ray
import torch.distributed as dist
from ray.train.torch import TorchConfig

from nli_dist.cluster.private_cluster import LOOPBACK

_open_stores: list[dist.TCPStore] = []  # a store closes when nothing refers to it


def _open_store() -> tuple[str, int]:
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        LOOPBACK, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
    )
    _open_stores.append(store)
    return LOOPBACK, port


class _LoopbackWorkerGroup:
    """A wrapper of Ray Train's worker group that opens the store when Ray Train asks rank 0 for an address.

    That question is the only use that Ray Train's torch backend makes of `execute_single`.
    """

    def __init__(self, group: Any) -> None:
        self._group = group

    def execute_single(self, rank: int, function: Any) -> tuple[str, int]:
        return self._group.execute_single(rank, _open_store)

    def __len__(self) -> int:
        return len(self._group)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)


class _LoopbackBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        super().on_start(_LoopbackWorkerGroup(worker_group), backend_config)


@dataclass
class _LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _LoopbackBackend


def torch_config() -> TorchConfig:
    """Return the `torch_config` to pass to `TorchTrainer` on the connected cluster."""
    return _LoopbackConfig() if ray.util.get_node_ip_address() == LOOPBACK else TorchConfig()
