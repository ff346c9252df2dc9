#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "protocol/os/descriptor.hpp"

namespace tstore::bench {

inline constexpr std::size_t huge_page = std::size_t{2} << 20;

// A memfd of whole huge pages, sparse until committed.
class BareMemory {
 public:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* first) const;
  };
  using Mapping = std::unique_ptr<std::byte, Unmap>;

  explicit BareMemory(std::size_t bytes);

  // Starts on a huge-page boundary. `protection` is mmap's.
  Mapping map(int protection) const;

  // Backs the huge page at `offset` of a writable mapping, with small pages if the kernel has no
  // huge one to give.
  void commit_page(const Mapping& mapping, std::size_t offset) const;
  void commit_all() const;

  std::uint64_t committed_bytes() const;

 private:
  std::size_t bytes_;
  os::Descriptor file_;
};

}  // namespace tstore::bench
