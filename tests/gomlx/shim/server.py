"""Compiles and runs StableHLO with jaxlib's XLA for the CPU, on behalf of server.cc.

Requests come on standard input, and replies go to standard output. A number has 64 bits, a string
is its length and its bytes, and an array is its element type, rank, dimensions and a string.

    Request                                Reply, after an empty string
    -1, the program, its CompileOptions    its id, its number of outputs, its device's id or -1
    an id, the number of arrays, arrays    the output arrays

The reply to a request that fails is one string, the error.
"""

import functools
import os
import re
import signal
import struct
import sys
from typing import Any

import jax
import ml_dtypes
import numpy as np
from jaxlib import xla_client

COMPILE = -1

# In the order of PJRT_Buffer_Type, which starts at 1.
NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
TYPES = [np.dtype(t) for t in (*NAMES.split(), ml_dtypes.bfloat16, "complex64", "complex128")]

# The tests' programs take far longer to compile than to run. These leave the passes on HLO alone.
FAST_COMPILATION = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
}

programs: list[Any] = []


def read(size: int) -> bytes:
    data = sys.stdin.buffer.read(size)
    if len(data) < size:
        os._exit(0)  # The plug-in's process has ended.
    return data


def read_number() -> int:
    return struct.unpack("q", read(8))[0]


def read_string() -> bytes:
    return read(read_number())


def read_array() -> Any:
    dtype = TYPES[read_number() - 1]
    dims = [read_number() for _ in range(read_number())]
    return np.frombuffer(read_string(), dtype).reshape(dims)


def numbers(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def string(data: bytes) -> bytes:
    return numbers(len(data)) + data


def array(value: Any) -> bytes:
    return numbers(TYPES.index(value.dtype) + 1, value.ndim, *value.shape) + string(value.tobytes())


def assigned_device(serialized_options: bytes) -> int:
    options = xla_client.CompileOptions.ParseFromString(serialized_options)
    if options.compile_portable_executable:
        return -1
    match = re.search(r", Computation0\{(\d+)\}\}", repr(options.device_assignment))
    if match is None:
        raise ValueError(f"the shim runs a program on one device: {options.device_assignment!r}")
    return int(match[1])


# Ranks that are goroutines, and tests that follow each other, mostly compile the same programs.
@functools.cache
def load(stablehlo: str) -> int:
    device = jax.devices()[0]
    options = xla_client.CompileOptions()
    options.env_option_overrides = list(FAST_COMPILATION.items())
    devices = xla_client.DeviceList((device,))
    programs.append(device.client.compile_and_load(stablehlo, devices, options))
    return len(programs) - 1


def compile_program(stablehlo: bytes, options: bytes) -> bytes:
    # GoMLX numbers the names of its modules, which would make equal programs differ.
    program = load(re.sub(r"^module @\w+", "module", stablehlo.decode()))
    outputs = len(programs[program].get_output_memory_kinds()[0])
    return numbers(program, outputs, assigned_device(options))


def execute(program: int, arguments: list[Any]) -> bytes:
    outputs = programs[program].execute(jax.device_put(arguments, jax.devices()[0]))
    return b"".join(array(np.asarray(output)) for output in outputs)


def serve() -> bytes:
    program = read_number()
    if program == COMPILE:
        return compile_program(read_string(), read_string())
    return execute(program, [read_array() for _ in range(read_number())])


def main() -> None:
    # A launcher signals a rank's whole process group, and the rank may still train and save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    while True:
        try:
            reply = string(b"") + serve()
        except Exception as error:
            reply = string(repr(error).encode())
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
