// Runs ranks as threads, through the C interface.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "capi/goc10d.h"

namespace goc10d::testing {

// A copy of an error, or of its absence.
struct Outcome {
  Outcome(goc10d_error* error) {  // NOLINT(google-explicit-constructor)
    if (error == nullptr) return;
    code = error->code;
    peer = error->peer;
    message = error->message;
    goc10d_error_free(error);
  }

  int code = GOC10D_OK;
  int peer = -1;
  std::string message;
};

#define EXPECT_CODE(expected, call)                       \
  do {                                                    \
    ::goc10d::testing::Outcome outcome = (call);          \
    EXPECT_EQ(outcome.code, expected) << outcome.message; \
  } while (false)
#define EXPECT_OK(call) EXPECT_CODE(GOC10D_OK, call)

inline Outcome probe(const char* backend) {
  std::array<char, 256> detail{};
  return goc10d_backend_probe(backend, detail.data(), detail.size());
}

// Skips the test without the backend, or fails it where everything must be installed.
#define NEED(backend)                                                         \
  if (Outcome found = probe(backend); found.code != GOC10D_OK) {              \
    ASSERT_EQ(std::getenv("GOC10D_TEST_NO_SKIPS"), nullptr) << found.message; \
    GTEST_SKIP() << found.message;                                            \
  }

template <class T>
goc10d_tensor view(T* data, size_t count) {
  goc10d_tensor tensor{};
  tensor.data = data;
  tensor.count = static_cast<int64_t>(count);
  tensor.dtype = std::is_same_v<T, float>     ? GOC10D_FLOAT32
                 : std::is_same_v<T, double>  ? GOC10D_FLOAT64
                 : std::is_same_v<T, int32_t> ? GOC10D_INT32
                 : std::is_same_v<T, uint8_t> ? GOC10D_UINT8
                                              : 0;
  return tensor;
}

template <class T>
goc10d_tensor view(std::vector<T>& values) {
  return view(values.data(), values.size());
}

struct Rank {
  using Tensors = std::vector<goc10d_tensor>;

  // `adjust` sets the call's other fields.
  Outcome run(int kind, const Tensors& dst = {}, const Tensors& src = {},
              const std::function<void(goc10d_call&)>& adjust = nullptr) const {
    goc10d_call call{};
    call.struct_size = sizeof call;
    call.kind = kind;
    call.dst = dst.data();
    call.dst_len = dst.size();
    call.src = src.data();
    call.src_len = src.size();
    if (adjust) adjust(call);
    return goc10d_run(group, &call);
  }

  Outcome post(uint64_t id, bool sending, goc10d_tensor tensor, int peer, int tag) const {
    goc10d_transfer transfer{sizeof transfer, id, sending ? 1 : 0, peer, tag, tensor};
    return goc10d_post(group, &transfer);
  }

  Outcome await(goc10d_completion* completion) const { return goc10d_await(group, {}, completion); }

  Outcome send_recv(goc10d_tensor dst, int from, goc10d_tensor src, int to) const {
    goc10d_transfer send{sizeof send, 0, 1, to, 0, src};
    goc10d_transfer receive{sizeof receive, 0, 0, from, 0, dst};
    goc10d_send_recv_call call{sizeof call, &send, &receive, {}, nullptr, -1};
    return goc10d_send_recv(group, &call);
  }

  Outcome send(goc10d_tensor src, int to) const {
    goc10d_transfer send{sizeof send, 0, 1, to, 0, src};
    goc10d_send_recv_call call{sizeof call, &send, nullptr, {}, nullptr, -1};
    return goc10d_send_recv(group, &call);
  }

  Outcome receive(goc10d_tensor dst, int from) const {
    goc10d_transfer receive{sizeof receive, 0, 0, from, 0, dst};
    goc10d_send_recv_call call{sizeof call, nullptr, &receive, {}, nullptr, -1};
    return goc10d_send_recv(group, &call);
  }

  void close() {
    goc10d_group_destroy(group);
    group = nullptr;
  }

  goc10d_group* group;
  int rank;
  int size;
};

inline void run_ranks(const char* backend, int size, const std::function<void(Rank&)>& body,
                      bool skip_call_check = false) {
  constexpr int64_t kTimeoutNs = 120'000'000'000;
  goc10d_store store;
  EXPECT_OK(goc10d_memory_store_create(kTimeoutNs, &store));
  std::vector<std::thread> threads;
  threads.reserve(size);
  for (int number = 0; number < size; number++) {
    threads.emplace_back([&, number] {
      goc10d_config config{};
      config.struct_size = sizeof config;
      config.backend = backend;
      config.rank = number;
      config.size = size;
      config.timeout_ns = kTimeoutNs;
      config.store = store;
      config.skip_call_check = skip_call_check ? 1 : 0;
      Rank rank{nullptr, number, size};
      EXPECT_OK(goc10d_group_create(&config, &rank.group));
      if (rank.group != nullptr) body(rank);
      rank.close();
    });
  }
  for (std::thread& thread : threads) thread.join();
  goc10d_memory_store_destroy(&store);
}

}  // namespace goc10d::testing
