// The process that runs XLA itself: server.py, which describes the messages.
#pragma once

#include <cstdio>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "buffer.h"

namespace shim {

struct Program {
  int64_t id;
  int64_t outputs;
  int64_t device_id;  // negative if each execution names its device
};

// It serves one call at a time, and ends with this process. The calls throw XLA's errors.
class Server {
 public:
  static Server& get();

  Program compile(std::string_view stablehlo, std::string_view options);
  std::vector<std::unique_ptr<PJRT_Buffer>> execute(const Program& program, PJRT_Device* device,
                                                    const std::vector<PJRT_Buffer*>& arguments);

 private:
  Server();

  void write(int64_t number);
  void write(const void* data, size_t bytes);
  int64_t read();
  void read(void* data, size_t bytes);
  void await_status();

  std::mutex mutex_;
  FILE* requests_;
  FILE* replies_;
};

}  // namespace shim
