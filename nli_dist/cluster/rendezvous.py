"""Keep a loopback cluster's rendezvous on loopback.

Whatever address it is given, torch's rendezvous store listens on every interface, and it has no login. So the first
worker opens the store on a socket of its own before Ray Train does, and torch then shares that one.
"""

import socket
from dataclasses import dataclass
from typing import Any

import ray
import torch.distributed as dist
from ray.train.torch import TorchConfig

_LOOPBACK = "127.0.0.1"
_open_stores: list[dist.TCPStore] = []


def _open_store() -> tuple[str, int]:
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        _LOOPBACK, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
    )
    _open_stores.append(store)
    return _LOOPBACK, port


class _Workers:
    """Ray Train's worker group, but for its one call to a single worker, which asks for the rendezvous's address."""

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
        super().on_start(_Workers(worker_group), backend_config)


@dataclass
class _LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _LoopbackBackend


def torch_config() -> TorchConfig:
    return _LoopbackConfig() if ray.util.get_node_ip_address() == _LOOPBACK else TorchConfig()
