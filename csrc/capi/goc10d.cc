#include "capi/goc10d.h"

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "capi/backends.h"
#include "capi/convert.h"
#include "core/buckets.h"
#include "core/coalesced.h"
#include "core/group.h"
#include "mpi/backend.h"

using namespace goc10d;        // NOLINT(google-build-using-namespace): C functions are global
using namespace goc10d::capi;  // NOLINT(google-build-using-namespace)

struct goc10d_group {
  Group group;
  std::vector<Tensor> dst;
  std::vector<Tensor> src;
  std::array<Transfer, 2> transfers;
};

uint32_t goc10d_abi_version() { return GOC10D_ABI_VERSION; }

goc10d_error* goc10d_copy(const goc10d_tensor* dst, const goc10d_tensor* src) {
  return guarded([&] {
    Tensor to = to_tensor(required(dst, "dst"));
    Tensor from = to_tensor(required(src, "src"));
    require(to.count == from.count, "dst and src differ in length");
    check(to);
    check(from);
    to.dtype == from.dtype ? copy(to, from) : convert(to, from);
  });
}

goc10d_error* goc10d_assign_buckets(const goc10d_tensor* tensors, size_t tensors_len,
                                    const int64_t* limits_bytes, size_t limits_len,
                                    int64_t* buckets) {
  return guarded([&] {
    require(limits_bytes != nullptr && limits_len > 0, "at least one limit is needed");
    std::vector<size_t> limits;
    for (size_t i = 0; i < limits_len; i++) {
      require(limits_bytes[i] > 0, "a limit must be positive");
      limits.push_back(limits_bytes[i]);
    }
    if (tensors_len == 0) return;
    require(buckets != nullptr, "buckets is NULL");
    std::vector<Tensor> storage;
    int64_t number = 0;
    for (const Bucket& bucket : assign_buckets(to_tensors(tensors, tensors_len, storage), limits)) {
      for (size_t index : bucket) buckets[index] = number;
      number++;
    }
  });
}

goc10d_error* goc10d_group_create(const goc10d_config* config, goc10d_group** group) {
  return guarded([&] {
    required(group, "group") = nullptr;
    Sized from(config, "config");
    require(from->rank >= 0 && from->rank < from->size, "the rank is outside the group");
    Clock::duration timeout = to_timeout(from->timeout_ns);
    CallbackStore store(from->store);
    FirstError none;
    WaitContext ctx(none, timeout, to_interrupt(from->interrupt));
    Membership membership{from->rank,
                          from->size,
                          store,
                          ctx,
                          from->address != nullptr ? from->address : "",
                          from->skip_call_check == 0};
    if (from->host_timeout_ns != 0) membership.host_timeout = to_timeout(from->host_timeout_ns);
    std::string_view name = &required(from->backend, "backend");
    std::unique_ptr<ProcessGroup> backend = name == "mpi" && from->store.get == nullptr
                                                ? mpi::join_world(membership)
                                                : join(name, membership);
    *group = new goc10d_group{{std::move(backend), from->rank, from->size, timeout}, {}, {}, {}};
  });
}

const char* goc10d_group_backend(const goc10d_group* group) {
  return group != nullptr ? group->group.backend_name() : "";
}

size_t goc10d_group_alone_bytes(const goc10d_group* group, int32_t on_host) {
  return group != nullptr ? group->group.alone_bytes(on_host != 0) : 0;
}

goc10d_error* goc10d_group_check_present(goc10d_group* group, int32_t peer) {
  return guarded([&] { required(group, "group").group.check_present(peer); });
}

const char* goc10d_group_address(const goc10d_group* group) {
  return group != nullptr ? group->group.address().c_str() : "";
}

goc10d_error* goc10d_group_disconnect(goc10d_group* group, int32_t peer, const char* reason) {
  return guarded([&] {
    require(required(reason, "reason") != '\0', "the reason is empty");
    required(group, "group").group.disconnect(peer, reason);
  });
}

void goc10d_group_count_waits(goc10d_group* group, int64_t* collectives, int64_t* transfers) {
  static_assert(GOC10D_WAITS_TOTAL == WaitCounters::kTotal &&
                GOC10D_WAITS_AWAITED == WaitCounters::kAwaited &&
                GOC10D_WAITS_BY_PEER == WaitCounters::kByPeer);
  if (group != nullptr)
    group->group.count_waits(WaitCounters(collectives), WaitCounters(transfers));
}

void goc10d_group_abort(goc10d_group* group, int32_t code, int32_t peer, const char* message) {
  goc10d_error_free(guarded([&] {
    Group& broken = required(group, "group").group;
    try {
      if (code == GOC10D_OK) broken.check_present(kAnySource);
    } catch (const Error& found) {
      return broken.abort(found);
    }
    bool known = code > GOC10D_OK && code <= GOC10D_INTERNAL;
    broken.abort({known ? static_cast<Code>(code) : Code::kAborted,
                  message != nullptr ? message : "", peer});
  }));
}

goc10d_error* goc10d_group_close(goc10d_group* group) {
  return guarded([&] { required(group, "group").group.close(); });
}

void goc10d_group_destroy(goc10d_group* group) { delete group; }

goc10d_error* goc10d_run(goc10d_group* group, const goc10d_call* call) {
  return guarded([&] {
    goc10d_group& handle = required(group, "group");
    Sized from(call, "call");
    handle.group.number_next_call(from->sequence);
    Operands& operands = handle.group.describe(
        to_enum(from->kind, Kind::kAllToAll, "unknown kind of collective"),
        to_enum(from->form, Form::kMulti, "unknown form of collective"), from->root,
        to_enum(from->op, ReduceOp::kPreMulSum, "unknown reduce op"), from->factor);
    operands.dst = to_tensors(from->dst, from->dst_len, handle.dst);
    if (from->src_len != 0) operands.src = to_tensors(from->src, from->src_len, handle.src);
    operands.buffer_bytes = std::max<int64_t>(from->buffer_bytes, 0);
    operands.root_index = from->root_index;
    handle.group.run(to_interrupt(from->interrupt));
  });
}

goc10d_error* goc10d_sync_params(goc10d_group* group, const goc10d_replicas* replicas) {
  return guarded([&] {
    goc10d_group& handle = required(group, "group");
    Sized from(replicas, "replicas");
    handle.group.number_next_call(from->sequence);
    sync_params(handle.group,
                {from->count, to_tensors(from->params, from->params_len, handle.src),
                 to_tensors(from->buffers, from->buffers_len, handle.dst)},
                std::max<int64_t>(from->buffer_bytes, 0), to_interrupt(from->interrupt));
  });
}

struct goc10d_memory {
  std::shared_ptr<std::byte> data;
};

goc10d_error* goc10d_alloc(goc10d_group* group, int64_t bytes, int32_t wanted, uint32_t sequence,
                           goc10d_interrupt interrupt, goc10d_memory** memory) {
  return guarded([&] {
    Group& ours = required(group, "group").group;
    ours.number_next_call(sequence);
    required(memory, "memory") = nullptr;
    require(bytes >= 0 && bytes <= int64_t{1} << 48, "the size is out of range");
    std::shared_ptr<std::byte> data = ours.allocate(bytes, wanted != 0, to_interrupt(interrupt));
    if (data) *memory = new goc10d_memory{std::move(data)};
  });
}

void* goc10d_memory_data(const goc10d_memory* memory) {
  return memory != nullptr ? memory->data.get() : nullptr;
}

void goc10d_memory_free(goc10d_memory* memory) { delete memory; }

goc10d_error* goc10d_try_transfer(goc10d_group* group, const goc10d_transfer* transfer,
                                  int32_t* done) {
  return guarded([&] {
    required(done, "done") = 0;
    Transfer converted;
    convert(transfer, converted);
    *done = required(group, "group").group.try_transfer(converted) ? 1 : 0;
  });
}

goc10d_error* goc10d_post(goc10d_group* group, const goc10d_transfer* transfer) {
  return guarded([&] {
    Transfer converted;
    convert(transfer, converted);
    required(group, "group").group.post(converted);
  });
}

goc10d_error* goc10d_await(goc10d_group* group, goc10d_interrupt interrupt,
                           goc10d_completion* completion) {
  return guarded([&] {
    goc10d_completion& result = required(completion, "completion");
    Completion done = required(group, "group").group.await(to_interrupt(interrupt));
    result = {done.id, done.peer};
  });
}

goc10d_error* goc10d_send_recv(goc10d_group* group, goc10d_send_recv_call* call) {
  return guarded([&] {
    goc10d_group& handle = required(group, "group");
    Sized<goc10d_send_recv_call> from(call, "call");
    size_t count = 0;
    for (const goc10d_transfer* transfer : {from->send, from->receive}) {
      if (transfer != nullptr) convert(transfer, handle.transfers[count++]);
    }
    require((from->send == nullptr || handle.transfers[0].sending) &&
                (from->receive == nullptr || !handle.transfers[count - 1].sending),
            "send needs `sending` set, and receive needs it clear");
    handle.group.run_transfers(handle.transfers.data(), count, to_interrupt(from->interrupt),
                               [&](Completion done) {
                                 require(from->on_completion != nullptr, "on_completion is NULL");
                                 from->on_completion(from->interrupt.user, done.id, done.peer);
                               });
    if (from->receive != nullptr) call->source = handle.transfers[count - 1].peer;
    if (count > 0 && handle.transfers[0].peer == kWithdrawn) call->source = GOC10D_WITHDRAWN;
  });
}

goc10d_error* goc10d_withdraw(goc10d_group* group, uint64_t id) {
  static_assert(kWithdrawn == GOC10D_WITHDRAWN);
  return guarded([&] { required(group, "group").group.withdraw(id); });
}

uint32_t goc10d_group_features(const goc10d_group* group) {
  static_assert(int{GOC10D_WITHDRAWS} == goc10d::kWithdraws &&
                int{GOC10D_HAS_TAGS} == goc10d::kHasTags &&
                int{GOC10D_SHARES_MEMORY} == goc10d::kSharesMemory &&
                int{GOC10D_ONE_ADDRESS_SPACE} == goc10d::kOneAddressSpace &&
                int{GOC10D_USES_MPI} == goc10d::kUsesMpi);
  return group != nullptr ? group->group.features() : 0;
}

goc10d_error* goc10d_group_explain_deadline(goc10d_group* group, int32_t peer,
                                            const char* message) {
  return guarded([&] {
    required(group, "group").group.explain_deadline(peer, &required(message, "message"));
  });
}
