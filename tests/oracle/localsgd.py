"""Record PyTorch's periodic model averager, and DiLoCo on its optimisers, as a fixture.

Usage: python localsgd.py --seed N --out DIR. README.md describes the file.
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # optimisers import it late; here the forked ranks share the cost
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager

STEPS, LENGTH = 9, 5


def run(rng: random.Random, every: int, diloco: bool) -> dict[str, Any]:
    def draw() -> list[float]:
        return [rng.randint(-16, 16) / 16 for _ in range(LENGTH)]

    world, init = dist.get_world_size(), draw()
    targets = [[draw() for _ in range(STEPS)] for _ in range(world)]
    weights = torch.nn.Parameter(torch.tensor(init, dtype=torch.float64))
    outer = weights.detach().clone()
    inner_rule = torch.optim.AdamW([weights], lr=0.1, weight_decay=0.1)
    outer_rule = torch.optim.SGD([outer], lr=0.7, momentum=0.9, nesterov=True)
    # It first averages in the step that follows its warm-up.
    averager = PeriodicModelAverager(period=every, warmup_steps=every - 1)
    own = []
    for step, target in enumerate(targets[dist.get_rank()], 1):
        weights.grad = weights.detach() - torch.tensor(target, dtype=torch.float64)
        inner_rule.step()
        if not diloco:
            averager.average_parameters([weights])
        elif step % every == 0:
            outer.grad = (outer - weights.detach()) / world
            dist.all_reduce(outer.grad)
            outer_rule.step()
            weights.detach().copy_(outer)
        own.append(weights.tolist())
    everyone: list[Any] = [None] * world
    dist.all_gather_object(everyone, own)
    return {"every": every, "diloco": diloco, "init": init, "targets": targets, "weights": everyone}


def run_rank(rank: int, world: int, seed: int, scratch: Path) -> None:
    torch.set_num_threads(1)
    store = dist.FileStore(str(scratch / f"store{world}"), world)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world)
    rng = random.Random(f"{seed}/{world}")
    records = [run(rng, every, diloco) for every in (1, 2, 4) for diloco in (False, True)]
    if rank == 0:
        with (scratch / "records").open("a") as out:
            out.writelines(json.dumps(record, separators=(",", ":")) + "\n" for record in records)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_CPP_LOG_LEVEL="ERROR")
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        for world in (2, 3):
            mp.start_processes(run_rank, (world, args.seed, scratch), world, start_method="fork")
        (args.out / "localsgd.jsonl").write_text((scratch / "records").read_text())
    print(f"wrote seed {args.seed} with PyTorch {torch.__version__} to {args.out}")


if __name__ == "__main__":
    main()
