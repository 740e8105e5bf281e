"""PyTorch's side of mixed_test.go. Usage: mixed.py SCENE INIT_METHOD RANK SIZE"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist

CURRENT = torch.__version__.startswith("2.")
LONG = 3_000_001
PART = 5


def ramp(rank: int, count: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return (torch.arange(count) % 7 + rank + 1).to(dtype)


def ramps(count: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """One row for each rank."""
    return torch.stack([ramp(rank, count, dtype) for rank in range(dist.get_world_size())])


def expect(got: torch.Tensor, want: torch.Tensor) -> None:
    if not torch.equal(got, want):
        raise AssertionError(f"got {got}, want {want}")


def all_reduce(tensor: torch.Tensor, op: str) -> torch.Tensor:
    dist.all_reduce(tensor, getattr(dist.ReduceOp, op))
    return tensor


def reductions(rank: int, size: int) -> None:
    for count in (0, 1, PART, LONG):
        expect(all_reduce(ramp(rank, count), "SUM"), ramps(count).sum(0))
    for dtype in (torch.uint8, torch.float16, torch.int64):
        expect(all_reduce(ramp(rank, PART, dtype), "MAX"), ramp(size - 1, PART, dtype))
    expect(all_reduce(torch.tensor([rank + 1j]), "SUM"), (torch.arange(size) + 1j).sum()[None])
    if not CURRENT:
        return
    expect(all_reduce(ramp(rank, PART), "AVG"), ramps(PART).mean(0))
    expect(all_reduce(ramp(rank, PART, torch.bfloat16), "MIN"), ramp(0, PART, torch.bfloat16))
    flags = all_reduce(torch.tensor([True, rank == 0, False]), "SUM")
    expect(flags.view(torch.uint8) != 0, torch.tensor([True, True, False]))
    own = torch.empty(PART)
    dist.reduce_scatter_tensor(own, ramp(rank, PART * size))
    expect(own, ramps(PART * size).sum(0).chunk(size)[rank])


def rooted(rank: int, size: int, root: int) -> None:
    tensor = ramp(rank, LONG)
    dist.broadcast(tensor, root)
    expect(tensor, ramp(root, LONG))

    tensor, parts = ramp(rank, LONG), torch.empty(size, PART)
    dist.reduce(tensor, root)
    dist.gather(ramp(rank, PART), list(parts) if rank == root else None, root)
    if rank == root:
        expect(tensor, ramps(LONG).sum(0))
        expect(parts, ramps(PART))

    own = torch.empty(PART)
    dist.scatter(own, list(parts) if rank == root else None, root)
    expect(own, ramp(rank, PART))


def exchanges(rank: int, size: int) -> None:
    parts = torch.empty(size, PART)
    dist.all_gather(list(parts), ramp(rank, PART))
    expect(parts, ramps(PART))

    got = torch.empty(size)
    dist.all_to_all_single(got, ramp(10 * rank, size))
    expect(got, torch.arange(size) * 10.0 + rank + 1)

    before, after = (rank - 1) % size, (rank + 1) % size
    for tag, source in enumerate((before, None)):
        got = torch.empty(LONG)
        sending = dist.isend(ramp(rank, LONG), after, tag=tag)
        if dist.recv(got, source, tag=tag) != before:
            raise AssertionError("the wrong rank sent it")
        sending.wait()
        expect(got, ramp(before, LONG))


def main() -> None:
    scene, init_method, rank, size = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method, timedelta(minutes=5), size, rank)
    dist.barrier()
    if scene == "calls":
        reductions(rank, size)
        for root in range(size):
            rooted(rank, size, root)
        exchanges(rank, size)
        dist.barrier()
    elif scene == "idle":  # until its input ends, when the group must be broken
        sys.stdin.read()
        try:
            dist.barrier()
        except RuntimeError:
            return
        raise AssertionError("the barrier succeeded")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
