// The double's modules. It cannot run PTX, so it runs the source that ours was compiled from, one
// thread after another, on the memory behind the parameters' addresses.
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "driver.h"

namespace {

thread_local size_t this_thread = 0;
thread_local size_t threads = 0;

size_t thread_index() { return this_thread; }
size_t thread_count() { return threads; }

}  // namespace

#define GOC10D_KERNEL static
#include "device/drivers/cuda_kernels.cu"

using namespace doubles;
using namespace goc10d;

struct CUmod_st {
  std::string ptx;
};

// Copies the parameter at the launch, and returns what the stream is to do with it.
struct CUfunc_st {
  std::function<void()> (*bind)(const void* parameter, int device);
};

namespace {

struct IllegalAddress {};

template <class T>
void translate(T*& pointer, size_t count, int device) {
  if (pointer == nullptr) return;
  pointer = reinterpret_cast<T*>(reach(pointer, count * sizeof(T), device));
  if (pointer == nullptr) throw IllegalAddress();
  panel().bytes_on_device += count * sizeof(T);
}

template <class Kernel, class Parameter>
void run_threads(Kernel kernel, Parameter parameter) {
  for (this_thread = 0; this_thread < threads; this_thread++) kernel(parameter);
}

template <void (*kKernel)(const Reduction*)>
void run_reduction(const Reduction* on_device, int device) {
  translate(on_device, 1, device);
  Reduction r = *on_device;
  translate(r.srcs, r.src_len, device);
  translate(r.dsts, r.dst_len, device);
  if (r.op == ReduceOp::kPreMulSum) translate(r.factors, r.src_len, device);
  std::vector<const std::byte*> srcs(r.srcs, r.srcs + r.src_len);
  std::vector<std::byte*> dsts(r.dsts, r.dsts + r.dst_len);
  for (auto*& src : srcs) translate(src, r.count * size_of(r.dtype), device);
  for (auto*& dst : dsts) translate(dst, r.count * size_of(r.dtype), device);
  r.srcs = srcs.data();
  r.dsts = dsts.data();
  run_threads(kKernel, &r);
}

void run(Conversion c, int device) {
  translate(c.dst, c.count * size_of(c.to), device);
  translate(c.src, c.count * size_of(c.from), device);
  run_threads(kernels::goc10d_convert_kernel, c);
}

void run(Update u, int device) {
  translate(u.value, u.count * size_of(u.dtype), device);
  translate(u.grad, u.count * size_of(u.dtype), device);
  for (std::byte** array : {&u.master, &u.first, &u.second}) {
    translate(*array, u.count * size_of(state_dtype(u.dtype)), device);
  }
  run_threads(kernels::goc10d_update_kernel, u);
}

void run(BlockSums level, int device) {
  if (reinterpret_cast<uintptr_t>(level.src) % size_of(level.dtype) != 0) {
    return violation("a kernel loads from a misaligned address");
  }
  translate(level.dst, level.dst_count(), device);
  translate(level.src, level.count * size_of(level.dtype), device);
  run_threads(kernels::goc10d_sum_kernel, level);
}

void run(Checksums c, int device) {
  translate(c.dst, c.blocks(), device);
  translate(c.src, c.bytes, device);
  run_threads(kernels::goc10d_checksum_kernel, c);
}

template <class Parameter, void (*kRun)(Parameter, int) = run>
std::function<void()> bind(const void* parameter, int device) {
  return [copy = *static_cast<const Parameter*>(parameter), device] { kRun(copy, device); };
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (CUresult result = enter("cuModuleLoadData")) return result;
  synchronize_context();  // as driver 580 does
  // This stands for a GPU that is older than the PTX, or a driver without its compiler.
  const char* refuse = std::getenv("GPU_DOUBLES_REFUSE_PTX");
  if (refuse != nullptr && *refuse == '1') return CUDA_ERROR_INVALID_PTX;
  *module = new CUmod_st{static_cast<const char*>(image)};
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  static std::map<std::string, CUfunc_st> known{
      {"goc10d_reduce_kernel",
       {bind<const Reduction*, run_reduction<kernels::goc10d_reduce_kernel>>}},
      {"goc10d_reduce_bytes_kernel",
       {bind<const Reduction*, run_reduction<kernels::goc10d_reduce_bytes_kernel>>}},
      {"goc10d_convert_kernel", {bind<Conversion>}},
      {"goc10d_update_kernel", {bind<Update>}},
      {"goc10d_sum_kernel", {bind<BlockSums>}},
      {"goc10d_checksum_kernel", {bind<Checksums>}}};
  if (CUresult result = enter("cuModuleGetFunction")) return result;
  if (module->ptx.find(std::string(".entry ") + name + "(") == std::string::npos) {
    return forbid("a kernel that the module lacks");
  }
  *function = &known.at(name);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  if (CUresult result = enter("cuLaunchKernel", stream)) return result;
  if (grid_x == 0 || grid_x > INT32_MAX || block_x == 0 || block_x > 1024 ||
      grid_y * grid_z * block_y * block_z != 1 || shared_bytes != 0 || extra != nullptr) {
    return forbid("a launch that the GPU or the double lacks");
  }
  panel().kernels++;
  enqueue(stream, [count = size_t{grid_x} * block_x,
                   kernel = function->bind(parameters[0], current_device())] {
    threads = count;
    try {
      kernel();
    } catch (const IllegalAddress&) {  // reach has reported it
    }
  });
  return CUDA_SUCCESS;
}
