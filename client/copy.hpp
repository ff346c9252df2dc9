#pragma once

#include <cstddef>
#include <cstring>
#include <span>

namespace tstore::detail {

struct CopyRun {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
};

// Copies runs that do not overlap, with the threads and the kind of store that suit their total.
void copy_runs(std::span<const CopyRun> runs);

inline constexpr std::size_t threaded_copy_bytes = std::size_t{512} << 10;

inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes >= threaded_copy_bytes) {
    const CopyRun run{to, from, bytes};
    copy_runs({&run, 1});
  } else if (bytes != 0) {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace tstore::detail
