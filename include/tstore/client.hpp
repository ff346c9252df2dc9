#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tstore/error.hpp"
#include "tstore/limits.hpp"
#include "tstore/object.hpp"

namespace tstore {

// Zero fails at once; `forever` never runs out.
using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout forever = Timeout::max();

struct ConnectOptions {
  Timeout timeout{0};  // how long to wait for a daemon to start listening
  std::string name =
      {};  // labels this client in the daemon's messages; the program's name if empty
};

struct PutOptions {
  bool evictable = false;  // may be dropped, least recently used first, when no one holds it
  Timeout timeout{0};      // how long to wait for space before throwing `full`
  Metadata metadata = {};
};

struct GetOptions {
  Timeout timeout{0};  // how long to wait for the seal before throwing `timeout`
};

// One object of a batch: a lone tensor or a bundle. It borrows the key and the bundle.
struct PutItem {
  PutItem(std::string_view key, TensorView tensor) : key(key), tensor(std::move(tensor)) {}
  PutItem(std::string_view key, std::span<const NamedTensor> bundle) : key(key), bundle(bundle) {}

  std::string_view key;
  TensorView tensor;
  std::optional<std::span<const NamedTensor>> bundle;
};

struct ObjectInfo {
  std::string key;
  Version version = 0;
  std::uint64_t bytes = 0;
  std::uint64_t tensors = 0;
  bool evictable = false;
};

struct ListPage {
  std::vector<ObjectInfo> objects;    // in no order; may be empty before the last page
  std::optional<std::uint64_t> next;  // the cursor of the next page, if there is one
};

struct Stats {
  std::uint64_t capacity_bytes = 0;
  std::uint64_t used_bytes = 0;  // objects, drafts and retired objects, with their padding
  std::uint64_t largest_free_bytes = 0;
  std::uint64_t committed_bytes = 0;  // the part of the capacity that is backed by memory now
  std::uint64_t catalog_bytes = 0;    // keys, manifests and the index; not part of the capacity
  std::uint64_t objects = 0;
  std::uint64_t evictable_bytes = 0;
  std::uint64_t draft_bytes = 0;
  std::uint64_t retired_objects = 0;  // removed, but still held by a reader
  std::uint64_t retired_bytes = 0;
  std::uint64_t clients = 0;
  std::uint64_t waiters = 0;
  std::uint64_t worker_pid = 0;
};

// A connection to one store. Threads may share it, and a forked child may go on using it and the
// Objects that it inherited. Once the daemon is gone every call throws `unavailable`.
class TSTORE_API Client {
 public:
  Client() = default;
  Client(Client&& other) noexcept = default;
  Client& operator=(Client&& other) noexcept;
  ~Client();

  // Space for an object that the caller writes in place. String tensors need put().
  Draft create(std::string_view key, DType dtype, const Shape& shape,
               const PutOptions& options = {}) const;
  Draft create(std::string_view key, std::span<const TensorSpec> bundle,
               const PutOptions& options = {}) const;
  Draft create(std::string_view key, std::initializer_list<TensorSpec> bundle,
               const PutOptions& options = {}) const {
    return create(key, std::span(bundle.begin(), bundle.size()), options);
  }

  // Create, copy and seal. Tensors of a bundle that view the same bytes are stored once.
  Version put(std::string_view key, const TensorView& tensor, const PutOptions& options = {}) const;
  Version put(std::string_view key, std::span<const NamedTensor> bundle,
              const PutOptions& options = {}) const;
  Version put(std::string_view key, std::initializer_list<NamedTensor> bundle,
              const PutOptions& options = {}) const {
    return put(key, std::span(bundle.begin(), bundle.size()), options);
  }

  // Publishes all of the items at once under one version, or none of them. Their payloads are
  // allocated together, as one contiguous run.
  Version put_many(std::span<const PutItem> items, const PutOptions& options = {}) const;

  // Makes no system call when the key is there.
  Object get(std::string_view key, const GetOptions& options = {}) const;
  std::optional<Object> try_get(std::string_view key) const;

  // The objects in the order of `keys`. The timeout covers the whole call.
  std::vector<Object> get_many(std::span<const std::string> keys,
                               const GetOptions& options = {}) const;

  bool contains(std::string_view key) const;

  // Frees the name now, and the bytes when their last reader lets go. False if there was no key.
  bool remove(std::string_view key) const;

  // Sorted by key. A key that exists during the whole listing appears exactly once.
  std::vector<ObjectInfo> list(std::string_view prefix = {}) const;
  // The same listing in pages, each of which looks at a few thousand keys. Start with cursor 0.
  ListPage list_page(std::string_view prefix, std::uint64_t cursor = 0) const;

  Stats stats() const;

  // Later calls, and waits on other threads, throw `closed`. Objects and Drafts stay valid, and
  // the connection ends with the last of them.
  void close() noexcept;

 private:
  friend struct detail::Access;

  std::shared_ptr<detail::Gate> gate_;
};

// With an empty `socket`: $TSTORE_SOCKET, else /tmp/tstore-UID/socket, else /run/tstore/socket.
TSTORE_API Client connect(std::string_view socket = {}, const ConnectOptions& options = {});

}  // namespace tstore
