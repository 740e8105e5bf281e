"""Times a DDP step with the bfloat16 hook, on a transformer with the shapes of examples/gpt.

It runs on the two hosts of ../two_hosts.sh, with one rank on each.
"""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch_fsdp_bench import measure, report

WIDTH, HEADS, BLOCKS, LENGTH, ALPHABET = 64, 4, 2, 16, 96


class GPT(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        block = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
        shapes = [(ALPHABET, WIDTH), (LENGTH, WIDTH), *BLOCKS * block]
        self.weights = torch.nn.ParameterList(0.05 * torch.randn(shape) for shape in shapes)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        embedding, positions, *rest = self.weights
        x = embedding[tokens] + positions
        for at in range(0, len(rest), 4):
            heads, merge, up, down = rest[at : at + 4]
            qkv = F.linear(F.rms_norm(x, (WIDTH,)), heads).view(LENGTH, 3, HEADS, -1)
            attended = F.scaled_dot_product_attention(*qkv.permute(1, 2, 0, 3), is_causal=True)
            x = x + F.linear(attended.transpose(0, 1).flatten(1), merge)
            x = x + F.linear(F.linear(F.rms_norm(x, (WIDTH,)), up).relu(), down)
        return F.linear(F.rms_norm(x, (WIDTH,)), embedding)


def compress(group: None, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """DDP takes the hook under its own name only with NCCL, although Gloo has bfloat16 too."""
    return bf16_compress_hook(group, bucket)


def main() -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = ("far", "near")[int(os.environ["RANK"])]
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(GPT(), gradient_as_bucket_view=True)
    model.register_comm_hook(None, compress)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        tokens = torch.randint(ALPHABET, (LENGTH + 1,))
        F.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    report("slow_link", 0, **measure(step, 10, 200))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
