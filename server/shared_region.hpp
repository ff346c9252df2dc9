#pragma once

#include <cstdint>
#include <span>

#include "protocol/os/shared_memory.hpp"

namespace tstore::server {

// A memfd of the daemon's, and its mapping.
struct SharedRegion {
  SharedRegion(const char* name, std::uint64_t bytes)
      : file(os::make_shared_memory(name, bytes)),
        mapping(file.get(), bytes, os::Protection::writable) {}

  std::span<std::byte> bytes() const { return {mapping.data(), mapping.size()}; }

  os::Descriptor file;
  os::Mapping mapping;
};

}  // namespace tstore::server
