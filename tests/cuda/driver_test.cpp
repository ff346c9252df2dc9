// The driver's rules that the library is built around. Run both ways, these cases show that the
// test driver enforces them and that a real one has them.

#include <fcntl.h>

#include <chrono>
#include <cstring>
#include <future>

#include "protocol/os/shared_memory.hpp"
#include "tests/cuda/rig.hpp"

namespace tstore::test {
namespace {

struct SharedPages {
  CUresult pin(std::size_t offset, std::size_t bytes) const {
    return driver.mem_host_register(mapping.data() + offset, bytes, 0);
  }
  CUresult unpin(std::size_t offset) const {
    return driver.mem_host_unregister(mapping.data() + offset);
  }
  CUresult upload(std::size_t offset) const {
    return driver.memcpy_htod_async(buffer.address(), mapping.data() + offset, mib, stream);
  }
  void fill(std::uint64_t seed) const {
    std::memcpy(mapping.data(), pattern(mib, seed).data(), mib);
  }

  const cuda::Driver& driver = cuda::driver();
  cuda::ContextScope scope;
  os::Descriptor file = os::make_shared_memory("pages", 6 * mib);
  os::Mapping mapping{file.get(), 6 * mib, os::Protection::writable};
  cuda::OwnedStream stream;
  cuda::DeviceBuffer buffer{mib};
};

}  // namespace

TEST_CASE("The driver refuses overlapping registrations and copies across their edges", "[gpu]") {
  NEED_GPU();
  const SharedPages pages;
  REQUIRE(pages.pin(0, 2 * mib) == CUDA_SUCCESS);
  REQUIRE(pages.pin(2 * mib, 2 * mib) == CUDA_SUCCESS);
  CHECK(pages.pin(mib, 4096) == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CHECK(pages.upload(mib) == CUDA_SUCCESS);
  CHECK(pages.upload(2 * mib - 4096) == CUDA_ERROR_INVALID_VALUE);
  CHECK(pages.upload(4 * mib - 4096) == CUDA_ERROR_INVALID_VALUE);
  CHECK(pages.unpin(0) == CUDA_SUCCESS);
  CHECK(pages.unpin(2 * mib) == CUDA_SUCCESS);

  const os::Mapping read_only(pages.file.get(), 2 * mib, os::Protection::read_only);
  CHECK(pages.driver.mem_host_register(read_only.data(), 2 * mib, 0) != CUDA_SUCCESS);
}

TEST_CASE("The driver reads registered memory late and unregisters after running work", "[gpu]") {
  NEED_GPU();
  const SharedPages pages;
  pages.fill(1);
  Stall stall(pages.stream);
  REQUIRE(pages.pin(0, 2 * mib) == CUDA_SUCCESS);
  REQUIRE(pages.upload(0) == CUDA_SUCCESS);
  pages.fill(2);
  auto unpinned = std::async(std::launch::async, [&] {
    const cuda::ContextScope scope;
    return pages.unpin(0);
  });
  CHECK(unpinned.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  stall.resume();
  CHECK(unpinned.get() == CUDA_SUCCESS);
  CHECK(has_pattern(pages.buffer.read(pages.stream), 2));
}

TEST_CASE("The driver reads the old bytes after a hole is punched under it", "[gpu]") {
  NEED_GPU();
  const SharedPages pages;
  pages.fill(1);
  REQUIRE(pages.pin(0, 2 * mib) == CUDA_SUCCESS);
  REQUIRE(fallocate(pages.file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 2 * mib) == 0);
  for (const std::uint64_t seed : {2, 3}) {
    REQUIRE(pages.upload(0) == CUDA_SUCCESS);
    CHECK(has_pattern(pages.buffer.read(pages.stream), 1));
    pages.fill(seed);
  }
  CHECK(pages.unpin(0) == CUDA_SUCCESS);
}

}  // namespace tstore::test
