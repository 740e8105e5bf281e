"""Does the worker's task "time" in PyTorch: times its model alone and with DDP.

Its argument is the worker's. It runs as each rank of torchrun.
"""

import json
import os
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

WARM_UPS, REPEATS = 3, 9


class Transformer(nn.Module):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__()
        width = job["Width"]
        self.embedding = nn.Embedding(job["Vocabulary"], width)
        self.positions = nn.Parameter(torch.zeros(job["Length"], width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width,
                job["Heads"],
                4 * width,
                0,
                functional.silu,
                batch_first=True,
                norm_first=True,
                bias=False,
            )
            for _ in range(job["Blocks"])
        )
        self.norm = nn.LayerNorm(width)
        self.scores = nn.Linear(width, job["Vocabulary"], bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device, x.dtype)
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return self.scores(self.norm(x)).float()


def time_steps(
    job: dict[str, Any], model: nn.Module, optimizer: torch.optim.Adam, device: torch.device
) -> float:
    """Returns the slowest rank's microseconds for a turn."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(job["Steps"]):
        tokens = torch.randint(job["Vocabulary"], (job["RankRows"], job["Length"] + 1)).to(device)
        loss = functional.cross_entropy(
            model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # GoMLX reads the loss at every step
    micros = torch.tensor([(time.perf_counter() - start) * 1e6], device=device)
    dist.all_reduce(micros, dist.ReduceOp.MAX)
    return micros.item()


def main() -> None:
    job, rank = json.loads(sys.argv[1]), int(os.environ["RANK"])
    device, gpus = torch.device("cpu"), torch.cuda.device_count()
    if gpus > 0:
        device = torch.device("cuda", rank % gpus)
        torch.cuda.set_device(device)
        torch.set_float32_matmul_precision("high")  # TF32, as GoMLX uses
    # NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
    if gpus < job["Ranks"]:
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
    dist.init_process_group("nccl" if gpus > 0 else "gloo")

    alone, replica = (Transformer(job).to(device, getattr(torch, job["DType"])) for _ in range(2))
    models = {
        "alone": alone,
        "together": nn.parallel.DistributedDataParallel(replica, gradient_as_bucket_view=True),
    }
    optimizers = {name: torch.optim.Adam(model.parameters()) for name, model in models.items()}
    turns = [
        {name: time_steps(job, model, optimizers[name], device) for name, model in models.items()}
        for _ in range(WARM_UPS + REPEATS)
    ]
    if rank == 0:
        for name in models:
            print(
                json.dumps(
                    {"op": name, "us": statistics.median(turn[name] for turn in turns[WARM_UPS:])}
                )
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
