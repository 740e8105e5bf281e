"""Makes a small Llama, or checks that transformers loads an export of it with halved weights.

Usage: python export.py make ORIGINAL EXPORT | check ORIGINAL EXPORT
"""

import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM


def make(original: str, export: str) -> None:
    config = LlamaConfig(
        vocab_size=101,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    config.save_pretrained(export)
    LlamaForCausalLM(config).save_pretrained(original)


def check(original: str, export: str) -> None:
    got, report = AutoModelForCausalLM.from_pretrained(export, output_loading_info=True)
    assert not any(report.values()), report
    assert got.dtype == torch.bfloat16, got.dtype
    want = AutoModelForCausalLM.from_pretrained(original, dtype=torch.bfloat16)
    tokens = torch.arange(9)[None]
    with torch.no_grad():
        for weight in want.parameters():
            weight /= 2
        assert torch.equal(got(tokens).logits, want(tokens).logits)


if __name__ == "__main__":
    {"make": make, "check": check}[sys.argv[1]](*sys.argv[2:])
