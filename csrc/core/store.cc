#include "core/store.h"

#include <charconv>

#include "core/errors.h"
#include "core/text.h"

namespace goc10d {
namespace {

// Takes one "LENGTH:BYTES" off the front of `rest`.
std::string take_value(std::string_view& rest) {
  size_t length = 0;
  auto [colon, error] = std::from_chars(rest.data(), rest.data() + rest.size(), length);
  size_t start = colon - rest.data() + 1;
  if (error != std::errc() || start > rest.size() || length > rest.size() - start) {
    throw Error(Code::kInternal, "the store holds a damaged list of ranks");
  }
  std::string value(rest.substr(start, length));
  rest.remove_prefix(start + length);
  return value;
}

}  // namespace

std::vector<std::string> all_gather(Store& store, const std::string& key, int rank, int size,
                                    const std::string& value) {
  std::string joined;
  if (rank == 0) {
    for (int peer = 0; peer < size; peer++) {
      std::string theirs = peer == 0 ? value : store.get(text(key, "/", peer));
      joined += text(theirs.size(), ":", theirs);
    }
    store.set(key, joined);
  } else {
    store.set(text(key, "/", rank), value);
    joined = store.get(key);
  }
  std::vector<std::string> values(size);
  std::string_view rest = joined;
  for (std::string& each : values) each = take_value(rest);
  return values;
}

}  // namespace goc10d
