// Copies for chunks that the driver would not register.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cuda/driver.hpp"

namespace tstore::cuda {

enum class Direction : std::uint8_t { to_device, from_device };

// The same bytes on both sides.
struct Piece {
  std::byte* host;
  CUdeviceptr device;
  std::size_t bytes;
};

// One copy by the driver. It is asynchronous only if `piece.host` is page-locked.
void queue_copy(Direction direction, const Piece& piece, CUstream stream);

// Names a copy between a staging buffer and the arena that a stream will make on the host.
using HostStep = std::uintptr_t;

// Makes sure that the steps are not running and never will. A failed context drops its steps
// without a word, and may report the failure while one runs.
void cancel_host_steps(std::span<const HostStep> steps) noexcept;

// Queues pieces through one buffer, packing in as many at a time as fit. The stream itself fills
// and drains the buffer, so the caller never waits and stream order alone makes reuse safe. Nothing
// else may queue work with that buffer until flush() returns.
class Stager {
 public:
  // `buffer` holds staging_bytes. The steps that were queued are appended to `steps`.
  Stager(Direction direction, std::byte* buffer, CUstream stream,
         std::vector<HostStep>& steps) noexcept
      : direction_(direction), buffer_(buffer), stream_(stream), steps_(steps) {}

  // The piece must fit in the buffer.
  void add(const Piece& piece);
  void flush();

 private:
  Direction direction_;
  std::byte* buffer_;
  CUstream stream_;
  std::vector<HostStep>& steps_;
  std::vector<Piece> pieces_;
  std::size_t used_ = 0;
};

}  // namespace tstore::cuda
