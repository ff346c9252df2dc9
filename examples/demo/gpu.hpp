#pragma once

#include <cstdint>

#include "tstore/client.hpp"

namespace tstore::demo {

// The most that copy_through_gpu() adds to the store.
inline constexpr std::uint64_t download_bytes = std::uint64_t{64} << 20;

// Copies the object to GPU 0 and part of it back into the store, and verifies and reports both.
// Needs a usable GPU, and is defined only in a build with GPU support.
void copy_through_gpu(const Client& client, const Object& object);

}  // namespace tstore::demo
