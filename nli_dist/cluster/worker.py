"""What runs in each Ray Train worker."""

import gc
import logging

import ray.train
import ray.train.torch
import torch

from nli_dist.cluster.channel import RayChannel
from nli_dist.cluster.ingest import Dealt, new_dealer
from nli_dist.cluster.tasks import stream_rows
from nli_dist.training.deepspeed_adapter import import_deepspeed
from nli_dist.training.loop import Stream
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.worker import train_worker


def join_group(threads: int) -> Group:
    torch.set_num_threads(threads)
    gc.set_threshold(100_000)  # the imports to come make millions of objects, and none of them is garbage
    logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs each request to the Hub, signed addresses included
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    import_deepspeed(device)
    gc.freeze()  # so that later collections, such as those that ZeRO-3 asks for, pass them over
    return Group(context.get_world_rank(), context.get_world_size(), device)


def stream_for(group: Group) -> Stream:
    """Every worker must call this."""
    if group.size == 1:
        return stream_rows
    return Dealt(group.from_leader(new_dealer() if group.leads else None)).rows


def run_worker(run: PreparedRun, channel: RayChannel, threads: int) -> None:
    group = join_group(threads)
    train_worker(run, group, stream_for(group), channel=channel)
