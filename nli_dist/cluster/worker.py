"""The function that each Ray Train worker runs."""

import gc
import logging

import ray.train
import ray.train.torch
import torch

from nli_dist.cluster.channel import RayChannel
from nli_dist.cluster.ingest import TRAIN_DATASET, ShardStream
from nli_dist.training.deepspeed_adapter import import_deepspeed
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.worker import train_worker


def join_group(threads: int) -> Group:
    """Set this process up for training, and return its place in the group of workers."""
    torch.set_num_threads(threads)
    logging.getLogger("httpx2").setLevel(logging.WARNING)  # It logs the signed address of each request to the Hub.
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    import_deepspeed(device)
    gc.freeze()  # Later garbage collections, such as those that ZeRO-3 asks for, then skip those objects.
    gc.set_threshold(100_000)
    gc.enable()
    return Group(context.get_world_rank(), context.get_world_size(), device)


def run_worker(run: PreparedRun, channel: RayChannel, threads: int) -> None:
    stream = ShardStream(ray.train.get_dataset_shard(TRAIN_DATASET))
    train_worker(run, join_group(threads), stream, channel=channel)
