"""The uses of Ray's private APIs. They are kept together, so that an upgrade of Ray has one module to check."""

import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import _raylet
from ray._private import node, ray_constants, services, utils
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.data import DataContext
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.util.placement_group import PlacementGroup

from nli_dist.cluster import setup_worker
from nli_dist.cluster.private_cluster import LOOPBACK, START_SECONDS

_AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")
_PAUSE_SECONDS = 0.1


def free_resources() -> list[Mapping[str, float]]:
    """Return the resources of each node that no task, actor or placement group holds."""
    return list(ray._private.state.available_resources_per_node().values())


def draining_nodes() -> set[str]:
    """Return the ids of the nodes that are about to leave the cluster, and so take no new work."""
    return set(ray._private.state.state.get_draining_nodes())


class _Pause(ExecutionCallback):
    def on_execution_step(self, executor: object) -> None:
        time.sleep(_PAUSE_SECONDS)


def pace_executor(context: DataContext, blocks_per_pass: int) -> None:
    """Make Ray Data's executor pause after each pass of its loop, and take that many blocks from a task in one pass.

    Ray 2.61's executor does not sleep while it waits for a slow consumer, so it would use a whole core for the length
    of a training run. By default, it also takes only two blocks from a task in each pass.
    """
    context.custom_execution_callback_classes = [_Pause]
    context._max_num_blocks_in_streaming_gen_buffer = blocks_per_pass


def has_autoscaler() -> bool:
    """Return whether the cluster runs version 2 of Ray's autoscaler, the one that reports what it cannot provide."""
    return is_autoscaler_v2(fetch_from_server=True)


def is_infeasible(request: PlacementGroup) -> bool:
    """Return whether the autoscaler has reported that it cannot add the nodes for this placement group."""
    status = _raylet.GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status(timeout_s=30)
    infeasible = GetClusterStatusReply.FromString(status).autoscaling_state.infeasible_gang_resource_requests
    return any(request.id.hex() in each.details for each in infeasible)


@contextmanager
def patient_loopback_node() -> Iterator[None]:
    """Make a Ray node that is started within the block listen on loopback, and tolerate a busy machine."""
    with mock.patch.object(node, "Node", _PatientNode):
        yield


class _PatientNode(node.Node):
    """A Ray node on loopback that waits up to `START_SECONDS` for each of its daemons.

    Ray 2.61 has two limits that no setting changes, and a busy machine exceeds both. A raylet exits if one of its
    agents has not chosen a port within 15 seconds, so the ports are chosen here. A node fails if its raylet has not
    registered within 30 seconds, so the wait for the daemons is done here, before Ray's begins.
    """

    def __init__(self, ray_params: Any, **options: Any) -> None:
        with ExitStack() as stack:  # the sockets are open together, so that their ports differ
            probes = {name: stack.enter_context(socket.create_server((LOOPBACK, 0))) for name in _AGENT_PORTS}
            ports = {name: probe.getsockname()[1] for name, probe in probes.items()}
        # The monitor is the autoscaler's process, which has nothing to do in a cluster of a fixed size.
        ray_params.update(node_ip_address=LOOPBACK, no_monitor=not ray_params.autoscaling_config, **ports)
        ray_params.update(setup_worker_path=setup_worker.__file__)
        super().__init__(ray_params, **options)

    def start_gcs_server(self) -> None:
        def wait_for_port(*_: Any, **__: Any) -> int:
            return self._wait_for_port("gcs_server", _raylet.GCS_SERVER_PORT_NAME)

        # Ray's wait for this port does not notice that the server has exited.
        with mock.patch.object(node, "wait_for_persisted_port", wait_for_port):
            super().start_gcs_server()

    def start_api_server(self, *, include_dashboard: bool | None, **options: Any) -> None:
        # Ray starts the dashboard's process and waits for it, even if no dashboard is wanted. That is quicker in the
        # mode for installations that lack the dashboard's libraries, since it then does not import them.
        minimal = mock.patch.object(utils, "get_dashboard_dependency_error", ImportError)
        with minimal if include_dashboard is False else nullcontext():
            super().start_api_server(include_dashboard=include_dashboard, **options)

    def start_raylet(self, *arguments: Any) -> None:
        # Ray passes this port to the agent but not to the raylet, which would wait for it.
        flag = f"--dashboard_agent_listen_port={self.dashboard_agent_listen_port}"
        start = services.start_ray_process
        with mock.patch.object(services, "start_ray_process", lambda argv, *a, **k: start([*argv, flag], *a, **k)):
            super().start_raylet(*arguments)

    def start_ray_processes(self) -> None:
        super().start_ray_processes()
        # If another program takes an agent's port first, the raylet exits. That must fail the start, not a later task.
        self._wait_for_port("runtime_env_agent", _raylet.RUNTIME_ENV_AGENT_PORT_NAME)
        self._wait_for_port("dashboard_agent", _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME)

    def _wait_for_port(self, daemon: str, port_name: str) -> int:
        """Wait until the daemon has opened its port and written it to the session's folder, and return the port."""
        file = Path(self.get_session_dir_path(), _raylet.get_port_filename(self.node_id, port_name))
        deadline = time.monotonic() + START_SECONDS
        while not file.exists():
            for name, process in self.dead_processes():
                if name in (ray_constants.PROCESS_TYPE_GCS_SERVER, ray_constants.PROCESS_TYPE_RAYLET):
                    raise ChildProcessError(f"Its {name} process exited with code {process.returncode}.")
            if time.monotonic() > deadline:
                raise TimeoutError(f"Its {daemon} process was not ready after {START_SECONDS} seconds.")
            time.sleep(0.05)
        return _raylet.wait_for_persisted_port(self.get_session_dir_path(), self.node_id, port_name, timeout_ms=0)


def keep_replica_on_loopback() -> None:
    """Make this Ray Serve replica listen only on loopback, if its node does. Call this from the replica's constructor.

    In Ray 2.61, every replica opens a gRPC port on all interfaces, and no setting changes that.
    """
    from ray.serve._private import replica

    if ray.util.get_node_ip_address() == LOOPBACK:
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", LOOPBACK))


def listen_in_replica(host: str, port: int) -> None:
    """Make this Ray Serve replica take HTTP requests itself at this address. Call this from the replica's constructor.

    It needs `RAY_SERVE_ENABLE_DIRECT_INGRESS`. Ray would give each replica another port, for a load balancer to find.
    Here they share one, and the kernel deals the connections.
    """
    from ray.serve._private import replica

    start = replica.start_asgi_http_server

    def start_at_address(app: Any, options: Any, **others: Any) -> Any:
        address = options.model_copy(update={"host": host, "port": port})
        return start(app, address, **others | {"enable_so_reuseport": True})

    replica.start_asgi_http_server = start_at_address


def run_ray_command_on_loopback() -> None:
    """Run the `ray` command with this process's arguments, for the nodes of `cluster/local_cluster.py`.

    Ray has a single switch that both lets nodes join a cluster and moves them off loopback. This does only the first.
    """
    from ray.scripts.scripts import main

    ray_constants.ENABLE_RAY_CLUSTER = True
    services.node_ip_address_from_perspective = lambda address=None: LOOPBACK
    with patient_loopback_node():
        main()


def fake_node_provider() -> dict[str, str]:
    """Return the settings of the provider with which Ray's autoscaler starts its nodes as processes on this machine."""
    from ray.autoscaler._private.fake_multi_node import node_provider

    module = f"{node_provider.__name__}.FakeMultiNodeProvider"
    return {"type": "external", "module": module, "head_node_id": node_provider.FAKE_HEAD_NODE_ID}


def original_error(error: BaseException) -> BaseException:
    """Return the exception that a training worker raised, without Ray Train's wrapper."""
    return getattr(error, "_base_exc", error)
