#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <string_view>

namespace tstore::protocol {

inline std::uint32_t hash_key(std::string_view key, std::uint64_t seed) noexcept {
  return static_cast<std::uint32_t>(XXH3_64bits_withSeed(key.data(), key.size(), seed));
}

}  // namespace tstore::protocol
