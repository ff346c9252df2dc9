#pragma once

#include <atomic>
#include <cstdint>

namespace tstore::detail {

// Where this thread looks first for a counter, a reference slot and a call. Threads start on
// different cache lines and so stay out of each other's way; nothing else depends on the values.
struct ThreadHints {
  std::uint32_t ordinal = 0;
  std::uint32_t slot = 0;
  std::uint32_t call = 0;
};

inline ThreadHints& thread_hints() noexcept {
  static std::atomic<std::uint32_t> threads{0};
  thread_local ThreadHints storage;
  ThreadHints* address = &storage;
  asm("" : "+r"(address));  // or the compiler looks the address up again at each use
  ThreadHints& hints = *address;
  if (hints.ordinal == 0) [[unlikely]] {
    const std::uint32_t ordinal = threads.fetch_add(1, std::memory_order_relaxed) + 1;
    hints = {ordinal, ordinal * 16, ordinal % 64};
  }
  return hints;
}

}  // namespace tstore::detail
