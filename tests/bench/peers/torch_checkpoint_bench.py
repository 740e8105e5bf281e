"""Times PyTorch's counterparts of Saver.Save, Reader.Read, Convert and StopRequested.

Usage: torchrun --nproc-per-node 2 torch_checkpoint_bench.py
"""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch_fsdp_bench import BYTES, LENGTHS, measure, report


def time_background_save(state: dict[str, DTensor], root: str) -> None:
    """Only the call counts, and not the writing that follows it."""
    pauses = []
    for run in range(4):
        writer = dcp.HuggingFaceStorageWriter(f"{root}/{run}", save_distributed=True)
        dist.barrier()
        start = time.perf_counter()
        saving = dcp.async_save(state, storage_writer=writer)
        pauses.append(time.perf_counter() - start)
        saving.result()
    slowest = torch.tensor(pauses[1:])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    report("background_save", 3 * BYTES, us=statistics.median(slowest.tolist()) * 1e6)


def time_read(op: str, lengths: list[int], root: str) -> None:
    """The reference library copies from the rank's own file, and has no checksums to verify."""
    path = Path(root, f"{op}-{dist.get_rank()}.safetensors")
    halves = {str(i): torch.randn(n // dist.get_world_size()) for i, n in enumerate(lengths)}
    save_file(halves, path)
    os.sync()

    def read() -> None:
        with safe_open(path, framework="pt") as file:
            for name, half in halves.items():
                half.copy_(file.get_tensor(name))

    report(op, 4 * sum(lengths), **measure(read, 3, 9))


def time_convert(length: int, calls: int) -> None:
    floats, brains = torch.ones(length), torch.zeros(length, dtype=torch.bfloat16)

    def convert() -> None:
        for _ in range(calls):
            floats.copy_(brains.copy_(floats))

    report("convert", floats.nbytes, us=measure(convert, 3, 9)["us"] / calls)


def time_vote() -> None:
    vote = torch.zeros(1, dtype=torch.int32)
    report("stop_requested", 4, **measure(lambda: dist.all_reduce(vote, dist.ReduceOp.MAX), 9, 99))


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    ranks = dist.get_world_size()
    mesh = init_device_mesh("cpu", (ranks,))
    state = {
        str(i): DTensor.from_local(torch.randn(length // ranks), mesh, [Shard(0)])
        for i, length in enumerate(3 * LENGTHS)
    }
    root = [tempfile.mkdtemp() if dist.get_rank() == 0 else ""]
    dist.broadcast_object_list(root)
    time_background_save(state, root[0])
    time_read("read", 3 * LENGTHS, root[0])
    time_read("read_plain", 3 * LENGTHS, root[0])
    time_read("read_small", 4096 * [1024], root[0])
    time_read("read_large", 3 * [20_000_000], root[0])
    for length, calls in (1024, 1000), (250_007, 100), (10_000_019, 5):
        time_convert(length, calls)
    time_vote()
    if dist.get_rank() == 0:
        shutil.rmtree(root[0])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
