#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "protocol/os/descriptor.hpp"

namespace tstore::os {

// A sparse memfd whose size can never change, so that no mapping of it can raise SIGBUS.
Descriptor make_shared_memory(const char* name, std::uint64_t bytes);

// Whether a peer's descriptor is what make_shared_memory(…, bytes) returns.
bool is_shared_memory(int descriptor, std::uint64_t bytes);

std::uint64_t file_bytes(int descriptor);

enum class Protection { read_only, writable };

// Owns a mapping that starts on a huge-page boundary and stays out of core dumps.
class Mapping {
 public:
  Mapping() = default;
  // A shared mapping of the file's first `bytes`.
  Mapping(int descriptor, std::uint64_t bytes, Protection protection);
  // Private zeroed memory that costs nothing until it is touched.
  explicit Mapping(std::uint64_t bytes) : Mapping(-1, bytes, Protection::writable) {}

  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), bytes_(std::exchange(other.bytes_, 0)) {}
  Mapping& operator=(Mapping&& other) noexcept {
    Mapping old(std::move(other));
    std::swap(data_, old.data_);
    std::swap(bytes_, old.bytes_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const noexcept { return data_; }
  std::uint64_t size() const noexcept { return bytes_; }

 private:
  std::byte* data_ = nullptr;
  std::uint64_t bytes_ = 0;
};

}  // namespace tstore::os
