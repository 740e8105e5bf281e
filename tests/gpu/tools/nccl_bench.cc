// Times NCCL's all-reduce as a program would call it directly: on a blocking communicator, and
// followed by a stream sync. timing_test.go starts one for each rank, and times goc10d alike.
// Usage: nccl_bench RANK SIZE GPU ID_FILE BATCHES CALLS BYTES...
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "core/shared_library.h"
#include "third_party/nccl_abi.h"

namespace {

namespace cuda = goc10d::cuda;
namespace nccl = goc10d::nccl;
using Clock = std::chrono::steady_clock;

#define CHECK(call) \
  if (unsigned result = (call)) throw std::runtime_error(goc10d::text(#call, " returned ", result))

template <class Table>
Table load(const char* name) {
  goc10d::SharedLibrary library({name});
  Table table;
  table.each([&](auto& function, const char* symbol) { library.load(function, symbol); });
  return table;
}

nccl::UniqueId share_id(const nccl::Library& library, int rank, const std::string& path) {
  nccl::UniqueId id{};
  if (rank == 0) {
    CHECK(library.get_unique_id(&id));
    std::ofstream(path, std::ios::binary).write(id.bytes, sizeof id);
  }
  while (!std::ifstream(path, std::ios::binary).read(id.bytes, sizeof id)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return id;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 8) throw std::runtime_error("needs RANK SIZE GPU ID_FILE BATCHES CALLS BYTES...");
  int rank = std::stoi(argv[1]);
  int batches = std::stoi(argv[5]);
  int calls = std::stoi(argv[6]);

  auto driver = load<cuda::Driver>(cuda::kLibrary);
  cuda::DeviceHandle device = 0;
  cuda::Context context = nullptr;
  cuda::StreamHandle stream = nullptr;
  CHECK(driver.init(0));
  CHECK(driver.device_get(&device, std::stoi(argv[3])));
  CHECK(driver.device_primary_ctx_retain(&context, device));
  CHECK(driver.ctx_push_current(context));
  CHECK(driver.stream_create(&stream, cuda::kStreamNonBlocking));

  auto library = load<nccl::Library>(nccl::kLibrary);
  nccl::Comm comm = nullptr;
  nccl::Config config;
  nccl::UniqueId id = share_id(library, rank, argv[4]);
  CHECK(library.comm_init_rank_config(&comm, std::stoi(argv[2]), id, rank, &config));

  for (int arg = 7; arg < argc; arg++) {
    size_t bytes = std::stoull(argv[arg]);
    cuda::Address address = 0;
    CHECK(driver.mem_alloc(&address, bytes));
    CHECK(driver.memset_d8_async(address, 0, bytes, stream));
    auto* data = reinterpret_cast<float*>(address);
    std::vector<double> micros;
    for (int batch = 0; batch <= batches; batch++) {
      Clock::time_point start = Clock::now();
      for (int call = 0; call < calls; call++) {
        CHECK(library.all_reduce(data, data, bytes / sizeof *data, nccl::kFloat32, nccl::kSum, comm,
                                 stream));
        CHECK(driver.stream_synchronize(stream));
      }
      std::chrono::duration<double, std::micro> taken = Clock::now() - start;
      if (batch > 0) micros.push_back(taken.count() / calls);  // the first warms up
    }
    std::sort(micros.begin(), micros.end());
    std::printf("us %f\n", micros[batches / 2]);
    CHECK(driver.mem_free(address));
  }
  CHECK(library.comm_destroy(comm));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "nccl_bench: %s\n", error.what());
  return 1;
}
