#!/bin/sh
# go-xla finds a CUDA plug-in by name only where nvidia-smi succeeds, and prints its own name.
[ "${GPU_DOUBLES_DEVICES:-8}" -gt 0 ] && echo "NVIDIA-SMI (test double)"
