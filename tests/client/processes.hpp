// What tests of several processes share.

#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <stdexcept>
#include <string>

#include "protocol/os/descriptor.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/daemon.hpp"

// For children and threads, where Catch's macros cannot be used.
#define ENSURE(condition)                                                                    \
  do {                                                                                       \
    if (!(condition)) {                                                                      \
      throw std::logic_error(__FILE__ ":" + std::to_string(__LINE__) + ": not " #condition); \
    }                                                                                        \
  } while (false)

namespace tstore::test {

using namespace std::chrono_literals;

inline constexpr std::size_t mebibyte = 1 << 20;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

// Lets one process wait until another has got somewhere.
class Cue {
 public:
  Cue() {
    std::array<int, 2> ends{};
    ENSURE(pipe2(ends.data(), O_CLOEXEC) == 0);
    read_ = os::Descriptor(ends[0]);
    write_ = os::Descriptor(ends[1]);
  }
  void give() const { ENSURE(write(write_.get(), "", 1) == 1); }
  void await() const {
    char byte = 0;
    ENSURE(read(read_.get(), &byte, 1) == 1);
  }

 private:
  os::Descriptor read_;
  os::Descriptor write_;
};

// Returns once the process has really stopped.
inline void freeze(const os::Process& process) {
  process.signal(SIGSTOP);
  siginfo_t info{};
  ENSURE(waitid(P_PID, process.pid(), &info, WSTOPPED) == 0);
}

inline void limit_descriptors(rlim_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = count;
  ENSURE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

// Overwrites all of the memory that the store considers free.
inline void churn(const Client& client) {
  std::vector<Draft> drafts;
  while (const std::uint64_t largest = client.stats().largest_free_bytes) {
    const std::span<std::byte> bytes =
        drafts.emplace_back(client.create("churn", DType::u8, {largest})).payload();
    std::fill(bytes.begin(), bytes.end(), std::byte{0xdd});
  }
}

}  // namespace tstore::test
