"""An ordinary PyTorch rank, which sums a tensor together with the Go rank in main.go."""

import argparse
import os

import torch
import torch.distributed as dist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--init-method", default="env://", help="where the ranks meet")
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", parser.parse_args().init_method, rank=rank, world_size=size)

    values = torch.tensor([10.0, 20.0, 30.0])
    dist.all_reduce(values)
    print(f"Python is rank {rank} and has {values.tolist()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
