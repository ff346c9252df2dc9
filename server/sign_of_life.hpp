#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

#include "protocol/fail.hpp"

namespace tstore::server {

// Keeps the calling thread's id in a shared word until this object or the thread ends, however it
// ends. The thread can hold no robust mutex meanwhile, since a thread has one robust list.
class SignOfLife {
 public:
  explicit SignOfLife(std::atomic<std::uint32_t>& word) : word_(word) {
    entry_.next = &head_.list;
    head_.list.next = &entry_;
    head_.futex_offset = static_cast<long>(reinterpret_cast<std::uintptr_t>(&word) -
                                           reinterpret_cast<std::uintptr_t>(&entry_));
    if (syscall(SYS_set_robust_list, &head_, sizeof head_) != 0) {
      protocol::fail_system(Errc::unavailable, "register a robust futex");
    }
    word_ = static_cast<std::uint32_t>(gettid());
  }
  SignOfLife(const SignOfLife&) = delete;
  SignOfLife& operator=(const SignOfLife&) = delete;
  ~SignOfLife() {
    word_ = 0;
    syscall(SYS_set_robust_list, nullptr, sizeof head_);
  }

 private:
  std::atomic<std::uint32_t>& word_;
  robust_list entry_{};
  robust_list_head head_{};
};

}  // namespace tstore::server
