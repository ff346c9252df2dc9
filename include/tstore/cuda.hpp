// Copies between the store and a GPU, by DMA straight from shared memory.
//
// The driver is loaded by the first call here. A call runs in its stream's context; for a default
// stream that is the calling thread's context, else the primary one of device 0. Every call is
// thread-safe, and throws `cuda` if no GPU is usable or the driver refuses the work.

#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tstore/client.hpp"

struct CUstream_st;

namespace tstore::cuda {

// The same type as cudaStream_t and CUstream. Null is the legacy default stream.
using Stream = CUstream_st*;

// Nothing if a GPU is usable, else the reason. It starts the driver, which a child forked
// afterwards cannot use.
TSTORE_API std::optional<std::string> why_unavailable();
inline bool available() { return !why_unavailable(); }

enum class Path : std::uint8_t {
  registered,  // the GPU reads or writes the store's own pages
  staged,      // the driver refused to register some of them, so those pass through a buffer
};

constexpr std::string_view to_string(Path path) noexcept {
  return path == Path::registered ? "registered" : "staged";
}

class Progress;

// A copy in flight. Dropping the handle neither waits for the copy nor cancels it. Const calls are
// thread-safe, and throw `invalid` on an empty handle.
class TSTORE_API Transfer {
 public:
  Transfer() = default;
  explicit Transfer(std::shared_ptr<Progress> progress) noexcept : progress_(std::move(progress)) {}
  Transfer(Transfer&& other) noexcept = default;
  Transfer& operator=(Transfer&& other) noexcept = default;

  explicit operator bool() const noexcept { return progress_ != nullptr; }

  // Waits until the bytes have landed and a put is sealed, and returns the version of the object
  // that was copied or made. Throws what made the transfer fail; or `timeout`, and it carries on.
  Version wait(Timeout timeout = forever) const;

  // Whether wait() would return or throw at once. Never blocks.
  bool done() const;

  // Calls `callback` once the transfer is done, on a thread of the library, with a handle whose
  // wait() gives the outcome. Callbacks run in no order and may run at the same time. They may
  // block and use the store and CUDA, but must not throw.
  void then(std::function<void(Transfer)> callback) const;

  Path path() const;

 private:
  std::shared_ptr<Progress> progress_;
};

// Registers the object's pages now, so that its first copy need not. They stay registered while
// the connection lasts. Returns the path that its copies will take.
TSTORE_API Path pin(const Object& object);

// Queues a copy of object.payload() on `stream`. Each tensor lands at `device` + its offset(). The
// transfer holds its own reference, so the object may be released and removed at once.
TSTORE_API Transfer copy_to_device(const Object& object, void* device, Stream stream = nullptr);

// The same for one tensor, which must have come from `object`.
TSTORE_API Transfer copy_to_device(const Object& object, const Tensor& tensor, void* device,
                                   Stream stream = nullptr);

// Creates an object, queues copies into it on `stream`, and seals it when they have landed. The
// views point at contiguous device memory, which work queued later on `stream` may overwrite.
// Tensors that view the same bytes are stored once. Only a wait for space (options.timeout) blocks;
// `exists` may come from this call or from the transfer.
TSTORE_API Transfer put_from_device(const Client& client, std::string_view key,
                                    const TensorView& tensor, Stream stream = nullptr,
                                    const PutOptions& options = {});
TSTORE_API Transfer put_from_device(const Client& client, std::string_view key,
                                    std::span<const NamedTensor> bundle, Stream stream = nullptr,
                                    const PutOptions& options = {});
inline Transfer put_from_device(const Client& client, std::string_view key,
                                std::initializer_list<NamedTensor> bundle, Stream stream = nullptr,
                                const PutOptions& options = {}) {
  return put_from_device(client, key, std::span(bundle.begin(), bundle.size()), stream, options);
}

}  // namespace tstore::cuda
