"""Trains with parameter groups, a schedule and float32 masters, and prints each step as JSON.

Usage: python optim.py float32|bfloat16|float16
"""

import json
import sys
from collections.abc import Iterable

import torch

SIZES = {"body": 70, "head": 33, "bias": 5, "embedding": 40}


class Lion(torch.optim.Optimizer):
    def __init__(self, params: Iterable[torch.Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for p in group["params"]:
                momentum = self.state[p].setdefault("exp_avg", torch.zeros_like(p))
                p.mul_(1 - group["lr"] * group["weight_decay"])
                p.sub_(momentum.lerp(p.grad, 0.1).sign(), alpha=group["lr"])
                momentum.lerp_(p.grad, 0.01)


def main() -> None:
    dtype = getattr(torch, sys.argv[1])
    torch.manual_seed(1)
    masters = {name: torch.randn(n).to(dtype).float() for name, n in SIZES.items()}
    groups = [
        {"params": [masters["body"]]},
        {"params": [masters["head"]], "lr": 1e-4, "weight_decay": 0},
    ]
    optimizers = [
        torch.optim.AdamW(groups, lr=1e-3, weight_decay=0.1),
        torch.optim.SGD([masters["bias"]], lr=1e-2, momentum=0.9),
        Lion([masters["embedding"]], lr=3e-4, weight_decay=0.5),
    ]
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(o, 30) for o in optimizers]
    init = [m.tolist() for m in masters.values()]
    steps = []
    for _ in range(25):
        for master in masters.values():
            master.grad = torch.randn(master.shape).to(dtype).float()
        step = {
            "LR": schedules[0].get_last_lr()[0],
            "Grads": [m.grad.tolist() for m in masters.values()],
        }
        step["Norm"] = torch.nn.utils.clip_grad_norm_(masters.values(), 12).item()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        steps.append(step | {"Masters": [m.tolist() for m in masters.values()]})
    print(json.dumps({"Names": list(SIZES), "Init": init, "Steps": steps}))


if __name__ == "__main__":
    main()
