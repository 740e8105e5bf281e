"""Reads a checkpoint with the reference safetensors library, checks it, and writes another.

Usage: checkpoint.py SOURCE DESTINATION
"""

import sys

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file


def main() -> None:
    source, destination = sys.argv[1:]
    tensors = load_file(source)
    with safe_open(source, framework="pt") as file:
        metadata = file.metadata()
    # Hugging Face's loaders refuse metadata without a format that they know.
    theirs = {key: value for key, value in metadata.items() if not key.startswith("goc10d.")}
    assert theirs == {"note": 'é "<\n', "format": "pt"}, metadata

    expected = {
        "scalar": torch.tensor(7.5, dtype=torch.float64),
        "empty": torch.zeros(0, 3),
        "transposed": torch.tensor([[1.0, 3.0], [2.0, 4.0]]),
    }
    # Every other tensor is named after its dtype.
    for name in tensors.keys() - expected.keys():
        expected[name] = torch.tensor([[0], [1], [1]]).to(getattr(torch, name))
    for name, want in expected.items():
        got = tensors[name]
        assert (got.dtype, got.shape, got.tolist()) == (want.dtype, want.shape, want.tolist()), name

    # The copied metadata has checksums of the old elements, which must not count as damage.
    expected["scalar"] = -expected["scalar"]
    save_file(expected, destination, {**metadata, "count": str(len(expected))})


if __name__ == "__main__":
    main()
