// Streams and memory for programs that have no CUDA runtime: the tests, tsbench and the demo.
// Use them inside a ContextScope.

#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/driver.hpp"

namespace tstore::cuda {

inline std::string device_name(int ordinal = 0) {
  CUdevice device = 0;
  std::array<char, 256> name{};
  check(driver().device_get(&device, ordinal), "find the GPU");
  check(driver().device_get_name(name.data(), name.size(), device), "name the GPU");
  return name.data();
}

// The device of the driver that the tests build. No timing of it means anything.
inline constexpr std::string_view test_device_name = "tstore test driver (not a GPU)";

// Owns a stream that does not synchronise with the legacy one.
class OwnedStream {
 public:
  OwnedStream() {
    CUstream stream = nullptr;
    check(driver().stream_create(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    stream_ = {stream, driver().stream_destroy};
  }

  operator CUstream() const noexcept { return stream_.get(); }
  void synchronize() const { check(driver().stream_synchronize(*this), "wait for a stream"); }

 private:
  std::unique_ptr<CUstream_st, CUresult (*)(CUstream)> stream_{nullptr, nullptr};
};

// Owns page-locked host memory.
class PinnedBuffer {
 public:
  explicit PinnedBuffer(std::size_t bytes) : bytes_(bytes) {
    void* data = nullptr;
    check(driver().mem_host_alloc(&data, bytes, CU_MEMHOSTALLOC_PORTABLE), "pin host memory");
    data_ = {data, driver().mem_free_host};
  }

  std::span<std::byte> bytes() const noexcept {
    return {static_cast<std::byte*>(data_.get()), bytes_};
  }

 private:
  std::unique_ptr<void, CUresult (*)(void*)> data_{nullptr, nullptr};
  std::size_t bytes_;
};

// Owns GPU memory.
class DeviceBuffer {
 public:
  explicit DeviceBuffer(std::size_t bytes) : free_(driver().mem_free), bytes_(bytes) {
    if (bytes != 0) check(driver().mem_alloc(&address_, bytes), "allocate GPU memory");
  }
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() {
    if (address_ != 0) free_(address_);
  }

  std::byte* data() const noexcept { return reinterpret_cast<std::byte*>(address_); }
  CUdeviceptr address() const noexcept { return address_; }
  std::size_t size() const noexcept { return bytes_; }

  // Both wait for the stream.
  void write(std::span<const std::byte> bytes, const OwnedStream& stream) const {
    if (bytes.empty()) return;
    check(driver().memcpy_htod_async(address_, bytes.data(), bytes.size(), stream),
          "write GPU memory");
    stream.synchronize();
  }
  std::vector<std::byte> read(const OwnedStream& stream) const {
    std::vector<std::byte> bytes(bytes_);
    if (bytes.empty()) return bytes;
    check(driver().memcpy_dtoh_async(bytes.data(), address_, bytes_, stream), "read GPU memory");
    stream.synchronize();
    return bytes;
  }

 private:
  CUresult (*free_)(CUdeviceptr);
  CUdeviceptr address_ = 0;
  std::size_t bytes_;
};

}  // namespace tstore::cuda
