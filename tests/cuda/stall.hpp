#pragma once

#include <atomic>
#include <cstdint>

#include "cuda/driver.hpp"

namespace tstore::test {

// Holds up a stream until it is resumed or dropped. Freeing GPU memory waits for stalled streams,
// so declare it after any DeviceBuffer.
class Stall {
 public:
  explicit Stall(CUstream stream) {
    const cuda::Driver& driver = cuda::driver();
    // Never freed, since that would wait for other stalls.
    void* word = nullptr;
    cuda::check(driver.mem_host_alloc(&word, sizeof *word_, CU_MEMHOSTALLOC_PORTABLE),
                "pin a word");
    word_ = new (word) std::atomic<std::uint32_t>(0);
    auto* const wait = driver.find<decltype(cuStreamWaitValue32)>("cuStreamWaitValue32_v2");
    cuda::check(wait(stream, cuda::device_address(word), 1, CU_STREAM_WAIT_VALUE_GEQ), "stall");
  }
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall() { resume(); }

  void resume() noexcept { *word_ = 1; }

 private:
  std::atomic<std::uint32_t>* word_;
};

}  // namespace tstore::test
