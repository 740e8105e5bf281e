# The two PJRT plug-ins of the tests. scripts/xla-shim.sh runs this.
cmake_minimum_required(VERSION 3.21)
project(goc10d_xla_shim LANGUAGES CXX)

set(GPU_SDK "" CACHE PATH "The folder that scripts/gpu-sdk.sh prints")
set(GPU_DOUBLES "" CACHE PATH "The folder of the doubles' libraries")
set(GO_XLA "" CACHE PATH "The folder of the module github.com/gomlx/go-xla")
set(PYTHON "" CACHE FILEPATH "A Python that has jax")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SHARED_MODULE_PREFIX "")

file(GLOB cuda_headers ${GPU_SDK}/targets/*/include)
include_directories(SYSTEM ${GO_XLA}/pjrt ${cuda_headers})
include_directories(../../gpu/doubles)
add_compile_options(-O1 -Wall -Wextra)

add_library(common OBJECT plugin.cc server.cc)
target_compile_definitions(common PRIVATE
  SHIM_PYTHON="${PYTHON}" SHIM_SERVER="${PROJECT_SOURCE_DIR}/server.py")

# go-xla finds the plug-ins by these names.
add_library(pjrt_c_api_cpu_plugin MODULE cpu.cc ../../gpu/doubles/panel.cc)
target_link_libraries(pjrt_c_api_cpu_plugin PRIVATE common)
add_library(pjrt_c_api_cuda_plugin MODULE cuda.cc)
target_link_libraries(pjrt_c_api_cuda_plugin PRIVATE common ${GPU_DOUBLES}/libcuda.so.1)

configure_file(nvidia-smi.sh bin/nvidia-smi COPYONLY)
