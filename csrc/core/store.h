// The key-value store through which the ranks of a new group find each other.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace goc10d {

// Keys are private to one group. Failures are thrown as Error.
class Store {
 public:
  virtual ~Store() = default;

  virtual void set(const std::string& key, const std::string& value) = 0;
  // Waits until the key is set.
  virtual std::string get(const std::string& key) = 0;
};

// A part of another store.
class PrefixStore final : public Store {
 public:
  PrefixStore(Store& store, std::string prefix) : store_(store), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::string& value) override {
    store_.set(prefix_ + key, value);
  }
  std::string get(const std::string& key) override { return store_.get(prefix_ + key); }

 private:
  Store& store_;
  std::string prefix_;
};

// Returns every rank's value, which holds no zero byte, by rank. Rank 0 collects them, so each
// other rank makes two requests.
std::vector<std::string> all_gather(Store& store, const std::string& key, int rank, int size,
                                    const std::string& value);

}  // namespace goc10d
