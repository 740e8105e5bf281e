// Checked conversions from the C interface's structs, and the one place where exceptions stop.
#pragma once

#include <cstring>
#include <optional>
#include <vector>

#include "capi/goc10d.h"
#include "core/call.h"
#include "core/errors.h"
#include "core/process_group.h"
#include "core/store.h"

namespace goc10d::capi {

// The exception being handled, for the caller to free.
goc10d_error* export_current_error() noexcept;

template <class Body>
goc10d_error* guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return export_current_error();
  }
}

[[noreturn, gnu::cold]] void refuse_null(const char* name);

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse_null(name);
  return *pointer;
}

// A struct that starts with its size. An older caller's is shorter, and gets zeros for the fields
// that it lacks.
template <class T>
class Sized {
 public:
  Sized(const T* pointer, const char* name) : value_(&required(pointer, name)) {
    size_t size = value_->struct_size;
    if (size == sizeof(T)) return;
    require(size != 0 && size < sizeof(T) && size % alignof(T) == 0,
            "struct_size is not that of this library's header or of an earlier one");
    value_ = static_cast<T*>(std::memcpy(&padded_.emplace(), value_, size));
  }

  const T* operator->() const { return value_; }
  const T& operator*() const { return *value_; }

 private:
  const T* value_;
  std::optional<T> padded_;
};

// For an enum whose last member is `last`.
template <class Enum>
Enum to_enum(int32_t number, Enum last, const char* complaint) {
  require(number >= 0 && number <= static_cast<int32_t>(last), complaint);
  return static_cast<Enum>(number);
}

inline Device to_device(int32_t type, int32_t index) {
  return {to_enum(type, Device::kVirtual, "unknown device"), index};
}

Tensor to_tensor(const goc10d_tensor& tensor);
void convert(const goc10d_transfer* transfer, Transfer& to);

// Converts into `storage`, whose memory serves the next call again.
Tensors to_tensors(const goc10d_tensor* tensors, size_t len, std::vector<Tensor>& storage);

inline Interrupt to_interrupt(goc10d_interrupt interrupt) {
  return {interrupt.poll, interrupt.user};
}

Clock::duration to_timeout(int64_t nanoseconds);

class CallbackStore final : public Store {
 public:
  explicit CallbackStore(const goc10d_store& callbacks) : callbacks_(callbacks) {}

  void set(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key) override;

 private:
  goc10d_store callbacks_;
};

}  // namespace goc10d::capi
