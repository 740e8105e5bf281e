// A store for C programs whose ranks are threads.
#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>

#include "capi/convert.h"

namespace goc10d::capi {
namespace {

struct MemoryStore {
  Clock::duration timeout;
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::string, std::string> values;
};

MemoryStore* store_of(uintptr_t user) {
  return reinterpret_cast<MemoryStore*>(user);  // NOLINT(performance-no-int-to-ptr)
}

int32_t code_of(goc10d_error* error) {
  int32_t code = error != nullptr ? error->code : GOC10D_OK;
  goc10d_error_free(error);
  return code;
}

int32_t set(uintptr_t user, const char* key, const void* value, size_t value_len) {
  return code_of(guarded([&] {
    MemoryStore& store = *store_of(user);
    std::lock_guard lock(store.mutex);
    store.values[key].assign(static_cast<const char*>(value), value_len);
    store.changed.notify_all();
  }));
}

int32_t get(uintptr_t user, const char* key, void** value, size_t* value_len) {
  return code_of(guarded([&] {
    MemoryStore& store = *store_of(user);
    std::unique_lock lock(store.mutex);
    if (!store.changed.wait_for(lock, store.timeout, [&] { return store.values.count(key); })) {
      throw Error(Code::kDeadline, key);
    }
    const std::string& found = store.values[key];
    *value = std::malloc(found.size() + 1);
    if (*value == nullptr) throw std::bad_alloc();
    *value_len = found.copy(static_cast<char*>(*value), found.size());
  }));
}

}  // namespace
}  // namespace goc10d::capi

goc10d_error* goc10d_memory_store_create(int64_t timeout_ns, goc10d_store* store) {
  namespace capi = goc10d::capi;
  return capi::guarded([&] {
    goc10d_store& result = capi::required(store, "store");
    auto* memory = new capi::MemoryStore{capi::to_timeout(timeout_ns), {}, {}, {}};
    result = {reinterpret_cast<uintptr_t>(memory), capi::set, capi::get};
  });
}

void goc10d_memory_store_destroy(goc10d_store* store) {
  if (store == nullptr) return;
  delete goc10d::capi::store_of(store->user);
  *store = {};
}
