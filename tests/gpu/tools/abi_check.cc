// Compares third_party/{cuda,nccl}_abi.h with NVIDIA's headers, by compiling. The program then
// looks up every symbol in the real libraries: abi_check LIBCUDA LIBNCCL.
#include <cuda.h>
#include <nccl.h>

#include <cstdio>
#include <string_view>
#include <type_traits>

#include "core/shared_library.h"
#include "third_party/cuda_abi.h"
#include "third_party/nccl_abi.h"

namespace {

namespace cuda = goc10d::cuda;
namespace nccl = goc10d::nccl;

// Theirs<T> is T with each of our types replaced by the one that it stands for.
template <class T>
struct Translate {
  using Type = T;
};
template <class T>
using Theirs = typename Translate<T>::Type;
template <class T>
struct Translate<T*> {
  using Type = Theirs<T>*;
};
template <class T>
struct Translate<const T> {
  using Type = const Theirs<T>;
};
template <class Result, class... Arguments>
struct Translate<Result(Arguments...)> {
  using Type = Theirs<Result>(Theirs<Arguments>...);
};

#define STANDS_FOR(ours, theirs)                                                           \
  template <>                                                                              \
  struct Translate<ours> {                                                                 \
    using Type = theirs;                                                                   \
    static_assert(alignof(ours) == alignof(theirs) && std::is_trivially_copyable_v<ours>); \
  }
#define SAME_TYPE(ours, theirs) \
  STANDS_FOR(ours, theirs);     \
  static_assert(sizeof(ours) == sizeof(theirs))
#define SAME_VALUE(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs))
#define SAME_FIELD(type, ours, theirs)                                    \
  static_assert(offsetof(type, ours) == offsetof(Theirs<type>, theirs) && \
                sizeof(type{}.ours) == sizeof(Theirs<type>{}.theirs))

SAME_TYPE(cuda::Result, CUresult);
SAME_TYPE(cuda::Uuid, CUuuid);
SAME_TYPE(cuda::PointerAttribute, CUpointer_attribute);
SAME_TYPE(cuda::MemoryType, CUmemorytype);
SAME_TYPE(cuda::Copy2D, CUDA_MEMCPY2D);
SAME_TYPE(cuda::Copy3DPeer, CUDA_MEMCPY3D_PEER);
SAME_VALUE(cuda::kSuccess, CUDA_SUCCESS);
SAME_VALUE(cuda::kInvalidValue, CUDA_ERROR_INVALID_VALUE);
SAME_VALUE(cuda::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(cuda::kPointerContext, CU_POINTER_ATTRIBUTE_CONTEXT);
SAME_VALUE(cuda::kNotReady, CUDA_ERROR_NOT_READY);
SAME_VALUE(cuda::kPointerMemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME_VALUE(cuda::kPointerDeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME_VALUE(cuda::kMemoryDevice, CU_MEMORYTYPE_DEVICE);
SAME_VALUE(cuda::kMemoryUnified, CU_MEMORYTYPE_UNIFIED);
SAME_VALUE(cuda::kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
SAME_VALUE(cuda::kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
SAME_VALUE(cuda::kHostAllocPortable, CU_MEMHOSTALLOC_PORTABLE);
#define SAME_END(type, end)                           \
  SAME_FIELD(type, end.x_bytes, end##XInBytes);       \
  SAME_FIELD(type, end.y, end##Y);                    \
  SAME_FIELD(type, end.memory_type, end##MemoryType); \
  SAME_FIELD(type, end.host, end##Host);              \
  SAME_FIELD(type, end.address, end##Device);         \
  SAME_FIELD(type, end.array, end##Array);            \
  SAME_FIELD(type, end.pitch, end##Pitch)
SAME_END(cuda::Copy2D, src);
SAME_END(cuda::Copy2D, dst);
SAME_FIELD(cuda::Copy2D, width_bytes, WidthInBytes);
SAME_FIELD(cuda::Copy2D, height, Height);
#define SAME_PEER_END(end)                                 \
  SAME_END(cuda::Copy3DPeer, end);                         \
  SAME_FIELD(cuda::Copy3DPeer, end.z, end##Z);             \
  SAME_FIELD(cuda::Copy3DPeer, end.lod, end##LOD);         \
  SAME_FIELD(cuda::Copy3DPeer, end.context, end##Context); \
  SAME_FIELD(cuda::Copy3DPeer, end.height, end##Height)
SAME_PEER_END(src);
SAME_PEER_END(dst);
SAME_FIELD(cuda::Copy3DPeer, width_bytes, WidthInBytes);
SAME_FIELD(cuda::Copy3DPeer, height, Height);
SAME_FIELD(cuda::Copy3DPeer, depth, Depth);

SAME_TYPE(nccl::Result, ncclResult_t);
SAME_TYPE(nccl::UniqueId, ncclUniqueId);
SAME_TYPE(nccl::Op, ncclRedOp_t);
SAME_TYPE(nccl::Type, ncclDataType_t);
SAME_TYPE(nccl::Residence, ncclScalarResidence_t);
SAME_VALUE(nccl::kOldestVersion, NCCL_VERSION(2, 26, 2));
SAME_VALUE(nccl::kSuccess, ncclSuccess);
SAME_VALUE(nccl::kUnhandledCudaError, ncclUnhandledCudaError);
SAME_VALUE(nccl::kSystemError, ncclSystemError);
SAME_VALUE(nccl::kInternalError, ncclInternalError);
SAME_VALUE(nccl::kInvalidArgument, ncclInvalidArgument);
SAME_VALUE(nccl::kInvalidUsage, ncclInvalidUsage);
SAME_VALUE(nccl::kRemoteError, ncclRemoteError);
SAME_VALUE(nccl::kInProgress, ncclInProgress);
SAME_VALUE(nccl::kSum, ncclSum);
SAME_VALUE(nccl::kProd, ncclProd);
SAME_VALUE(nccl::kMax, ncclMax);
SAME_VALUE(nccl::kMin, ncclMin);
SAME_VALUE(nccl::kAvg, ncclAvg);
SAME_VALUE(nccl::kInt8, ncclInt8);
SAME_VALUE(nccl::kUint8, ncclUint8);
SAME_VALUE(nccl::kInt32, ncclInt32);
SAME_VALUE(nccl::kUint32, ncclUint32);
SAME_VALUE(nccl::kInt64, ncclInt64);
SAME_VALUE(nccl::kUint64, ncclUint64);
SAME_VALUE(nccl::kFloat16, ncclFloat16);
SAME_VALUE(nccl::kFloat32, ncclFloat32);
SAME_VALUE(nccl::kFloat64, ncclFloat64);
SAME_VALUE(nccl::kBfloat16, ncclBfloat16);
SAME_VALUE(nccl::kScalarHostImmediate, ncclScalarHostImmediate);

STANDS_FOR(nccl::Config, ncclConfig_t);
static_assert(sizeof(nccl::Config) <= sizeof(ncclConfig_t));
constexpr ncclConfig_t kTheirDefaults = NCCL_CONFIG_INITIALIZER;
#define SAME_SETTING(ours, theirs)        \
  SAME_FIELD(nccl::Config, ours, theirs); \
  static_assert(nccl::Config{}.ours == kTheirDefaults.theirs)
SAME_FIELD(nccl::Config, size, size);
SAME_FIELD(nccl::Config, version, version);
SAME_SETTING(magic, magic);
SAME_SETTING(blocking, blocking);
SAME_SETTING(cga_cluster_size, cgaClusterSize);
SAME_SETTING(min_ctas, minCTAs);
SAME_SETTING(max_ctas, maxCTAs);
SAME_SETTING(net_name, netName);
SAME_SETTING(split_share, splitShare);
SAME_SETTING(traffic_class, trafficClass);

// cuda.h turns cuMemAlloc into cuMemAlloc_v2, and an outdated name would be changed that way.
#define EXPANDED(symbol) #symbol
#define SAME_FUNCTION(member, symbol, type)                                                     \
  static_assert(std::is_same_v<Theirs<type>, decltype(::symbol)>, #symbol " has another type"); \
  static_assert(std::string_view(#symbol) == EXPANDED(symbol), #symbol " has a newer version");

}  // namespace

namespace goc10d::cuda {
GOC10D_CUDA_FUNCTIONS(SAME_FUNCTION)
}
namespace goc10d::nccl {
GOC10D_NCCL_FUNCTIONS(SAME_FUNCTION)
}

namespace {

template <class Table>
Table resolve(const char* path) {
  goc10d::SharedLibrary library({path});
  Table table;
  int symbols = 0;
  table.each([&](auto& member, const char* symbol) {
    library.load(member, symbol);
    symbols++;
  });
  std::printf("%d symbols resolve in %s\n", symbols, path);
  return table;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: abi_check LIBCUDA LIBNCCL");
  resolve<cuda::Driver>(argv[1]);
  int version = 0;
  resolve<nccl::Library>(argv[2]).get_version(&version);
  if (version != NCCL_VERSION_CODE)
    throw std::runtime_error("libnccl and nccl.h differ in version");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "abi_check: %s\n", error.what());
  return 1;
}
