#pragma once

#include <sched.h>

#include <atomic>

namespace tstore::os {

// The CPUs that the calling thread may run on.
inline unsigned allowed_cpus() {
  cpu_set_t allowed;
  // The call fails only on a machine with more CPUs than the set can hold.
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return CPU_SETSIZE;
  return static_cast<unsigned>(CPU_COUNT(&allowed));
}

inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Makes the atomic read-modify-write just before it a full fence, which on x86 it already is.
inline void fence_after_atomic() {
#if defined(__x86_64__)
  std::atomic_signal_fence(std::memory_order_seq_cst);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// Also takes the line from the caches of its readers. On x86 the builtin does that only under a
// compiler flag, although the processors that lack the instruction ignore it.
inline void prefetch_for_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace tstore::os
