#include "core/store.h"

#include "core/errors.h"
#include "core/text.h"

namespace goc10d {

std::vector<std::string> all_gather(Store& store, const std::string& key, int rank, int size,
                                    const std::string& value) {
  std::string joined;
  if (rank == 0) {
    for (int peer = 0; peer < size; peer++) {
      joined += (peer == 0 ? value : store.get(text(key, "/", peer))) + '\0';
    }
    store.set(key, joined);
  } else {
    store.set(text(key, "/", rank), value);
    joined = store.get(key);
  }
  std::vector<std::string> values;
  for (size_t at = 0; at < joined.size(); at += values.back().size() + 1) {
    values.emplace_back(joined.c_str() + at);
  }
  if (static_cast<int>(values.size()) == size) return values;
  throw Error(Code::kInternal, "the store holds a damaged list of ranks");
}

}  // namespace goc10d
