#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace tstore::bench {

struct Key {
  std::string text;
  std::size_t index = 0;  // below Sizing::objects; floors place objects by it
};

// One process's client of a store or a floor. Calls return when the store has acknowledged them,
// and throw if it refuses.
class Connection {
 public:
  virtual ~Connection() = default;

  // The key is not in the store.
  virtual void put(const Key& key, std::span<const std::byte> payload) = 0;
  virtual void put_many(std::span<const Key> keys,
                        std::span<const std::span<const std::byte>> payloads) {
    for (std::size_t at = 0; at < keys.size(); ++at) put(keys[at], payloads[at]);
  }

  // The bytes stay valid until release(), which comes before the next get().
  virtual std::span<const std::byte> get(const Key& key) = 0;
  virtual void release() {}
  // Gets and releases each key without reading it, and returns their total size. Overridden where
  // a virtual call for each would be a measurable part of the time.
  virtual std::uint64_t get_each(std::span<const Key> keys) { return get_each_of(*this, keys); }

  virtual void remove(std::span<const Key> /*keys*/) {}
  // One request that the server itself answers, after which removed objects' space is free.
  virtual void sync() {}

 protected:
  // Makes direct calls when Self is a final class.
  template <class Self>
  static std::uint64_t get_each_of(Self& self, std::span<const Key> keys) {
    std::uint64_t bytes = 0;
    for (const Key& key : keys) {
      bytes += self.get(key).size();
      self.release();
    }
    return bytes;
  }
};

}  // namespace tstore::bench

// The one symbol that a peer's adapter module exports. The caller owns the result.
extern "C" [[gnu::visibility("default")]] tstore::bench::Connection* tsbench_connect(
    const char* socket, unsigned cpus);
