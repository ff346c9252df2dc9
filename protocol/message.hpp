// Writing the requests of ring.fbs. server/state/command.hpp reads them.

#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "protocol/geometry.hpp"
#include "ring_generated.h"
#include "tstore/dtype.hpp"

namespace tstore::protocol {

constexpr std::size_t padded(std::size_t bytes) { return round_up(bytes, 8); }

// Returns where the next part of the message goes.
inline std::byte* append(std::byte* out, const void* part, std::size_t bytes) noexcept {
  if (bytes != 0) std::memcpy(out, part, bytes);
  return out + padded(bytes);
}

// A request other than Seal.
template <class Head>
struct Request {
  Head head;
  std::string_view key = {};

  std::size_t size() const noexcept { return sizeof head + padded(key.size()); }
  std::byte* write(std::byte* out) const noexcept {
    return append(append(out, &head, sizeof head), key.data(), key.size());
  }
};

struct SealRequest {
  std::string_view key;
  std::span<const std::byte> description;  // a manifest, or the shape of a lone tensor of `dtype`
  std::uint64_t begin = 0;
  std::uint64_t bytes = 0;
  DType dtype = DType::bytes;
  bool has_manifest = false;
  bool evictable = false;

  Extent extent() const noexcept { return extent_for(begin, bytes); }

  std::size_t size() const noexcept {
    return sizeof(wire::Seal) + (has_manifest ? sizeof(std::uint64_t) : 0) +
           padded(description.size()) + padded(key.size());
  }

  std::byte* write(std::byte* out) const noexcept {
    const std::uint64_t description_bytes = description.size();
    const auto flags = (evictable ? wire::SealFlags::Evictable : wire::SealFlags::NONE) |
                       (has_manifest ? wire::SealFlags::HasManifest : wire::SealFlags::NONE);
    const wire::Seal head(wire::Op::Seal, flags, static_cast<std::uint8_t>(dtype),
                          has_manifest ? 0 : description_bytes / sizeof(std::int64_t), key.size(),
                          begin, bytes);
    out = append(out, &head, sizeof head);
    if (has_manifest) out = append(out, &description_bytes, sizeof description_bytes);
    return append(append(out, description.data(), description_bytes), key.data(), key.size());
  }
};

struct SealBatch {
  std::span<const SealRequest> seals;

  std::size_t size() const noexcept {
    std::size_t total = 0;
    for (const SealRequest& seal : seals) total += seal.size();
    return total;
  }
  std::byte* write(std::byte* out) const noexcept {
    for (const SealRequest& seal : seals) out = seal.write(out);
    return out;
  }
};

}  // namespace tstore::protocol
