#!/bin/sh
# Trains and times a GoMLX transformer of 100 million weights, on the CUDA plug-in of the JAX that $PYTHON has,
# by default python3. That Python needs PyTorch too. Arguments go to the tests, such as -test.run /bfloat16.
set -eu
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
cd "$(dirname "$0")"

site=$("$python" -c 'import importlib.metadata as m; print(m.distribution("jax").locate_file(""))')
plugin=$(find "$site/jax_plugins" -name xla_cuda_plugin.so | sort | tail -n 1)
if [ -z "$plugin" ]; then
  echo "The JAX in $site has no CUDA plug-in. Install jax[cuda13] or jax[cuda12]." >&2
  exit 1
fi
# The plug-in stays where it is, since it finds NVIDIA's libraries from there. go-xla would look elsewhere.
export GOMLX_BACKEND="xla:$plugin" GOPJRT_CUDA_CHECKS=0
# XLA compiles with ptxas and libdevice, which come from a wheel or from the toolkit.
for cuda in "$site/nvidia/cu13" "$site/nvidia/cuda_nvcc" "${CUDA_HOME:-/usr/local/cuda}"; do
  if [ -d "$cuda/nvvm/libdevice" ]; then
    export XLA_FLAGS="--xla_gpu_cuda_data_dir=$cuda ${XLA_FLAGS:-}"
    break
  fi
done
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$site/nvidia/nccl/lib" NCCL_SOCKET_IFNAME=lo

exec ./transformer.test -test.v -test.timeout 30m -full -backends auto,nccl -programs "$PWD" -python "$python" "$@"
