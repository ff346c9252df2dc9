// Reads and validates the requests of protocol/ring.fbs. Whatever the bytes are, the only failure
// is an `invalid` error.

#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "protocol/key.hpp"
#include "protocol/manifest.hpp"
#include "protocol/message.hpp"

namespace tstore::server {

class MessageReader {
 public:
  // `message` is the daemon's own copy, and 8-byte aligned.
  explicit MessageReader(std::span<const std::byte> message) : rest_(message) {}

  bool at_end() const { return rest_.empty(); }

  wire::Op next_op() const {
    if (rest_.empty()) truncated();
    return static_cast<wire::Op>(rest_.front());
  }

  template <class Head>
  Head head() {
    Head head;
    std::memcpy(&head, take(sizeof head).data(), sizeof head);
    return head;
  }

  std::string_view key(std::uint32_t bytes) {
    const std::string_view key(reinterpret_cast<const char*>(take(bytes).data()), bytes);
    protocol::check_key(key);
    return key;
  }

  void finish() const {
    if (!at_end()) protocol::fail(Errc::invalid, "a request has {} bytes too many", rest_.size());
  }

  void seal(protocol::SealRequest& seal) {
    const auto request = head<wire::Seal>();
    if (request.op() != wire::Op::Seal || (request.flags() & ~wire::SealFlags::ANY) != no_flags) {
      protocol::fail(Errc::invalid, "a batch holds something other than a known kind of seal");
    }
    // An extent that cannot be in any arena is refused here, so that later sums cannot overflow.
    if (request.begin() > protocol::max_capacity_bytes ||
        request.bytes() > protocol::max_capacity_bytes ||
        request.begin() % protocol::granule != 0) {
      protocol::fail(Errc::invalid, "{} bytes at {} are misaligned or outside the arena",
                     request.bytes(), request.begin());
    }
    seal.bytes = request.bytes();
    seal.begin = seal.bytes == 0 ? 0 : request.begin();
    seal.dtype = static_cast<DType>(request.dtype());
    seal.has_manifest = (request.flags() & wire::SealFlags::HasManifest) != no_flags;
    seal.evictable = (request.flags() & wire::SealFlags::Evictable) != no_flags;
    if (seal.has_manifest) {
      seal.description = take(head<std::uint64_t>());
      protocol::check_manifest(seal.description, seal.bytes);
    } else {
      seal.description = take(request.rank() * sizeof(std::int64_t));
      protocol::check_tensor(seal.dtype, protocol::as_shape(seal.description), seal.bytes);
    }
    seal.key = key(request.key_bytes());
  }

 private:
  static constexpr wire::SealFlags no_flags = wire::SealFlags::NONE;

  [[noreturn]] static void truncated() { protocol::fail(Errc::invalid, "a request is truncated"); }

  std::span<const std::byte> take(std::uint64_t bytes) {
    if (bytes > rest_.size() || protocol::padded(bytes) > rest_.size()) truncated();
    const std::span<const std::byte> part = rest_.first(bytes);
    rest_ = rest_.subspan(protocol::padded(bytes));
    return part;
  }

  std::span<const std::byte> rest_;
};

}  // namespace tstore::server
