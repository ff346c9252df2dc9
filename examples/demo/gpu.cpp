#include "examples/demo/gpu.hpp"

#include <algorithm>
#include <optional>

#include "cuda/device.hpp"
#include "examples/demo/model.hpp"
#include "examples/demo/report.hpp"
#include "protocol/text.hpp"
#include "tstore/cuda.hpp"

namespace tstore::demo {
namespace {

// Reads with the bare driver, and in pieces, since a model may take most of the host's memory.
void verify_on_device(const cuda::DeviceBuffer& device, std::span<const std::byte> expected,
                      const cuda::OwnedStream& stream) {
  std::vector<std::byte> piece;
  for (std::size_t at = 0; at < expected.size(); at += piece.size()) {
    piece.resize(std::min(download_bytes, expected.size() - at));
    cuda::check(
        cuda::driver().memcpy_dtoh_async(piece.data(), device.address() + at, piece.size(), stream),
        "read GPU memory");
    stream.synchronize();
    require_equal(piece, expected.subspan(at, piece.size()), "the copy on the GPU");
  }
}

}  // namespace

void copy_through_gpu(const Client& client, const Object& object) {
  const cuda::ContextScope scope;
  const std::span<const std::byte> payload = object.payload();
  const cuda::OwnedStream stream;
  std::optional<cuda::DeviceBuffer> device;
  try {
    device.emplace(payload.size());
  } catch (const Error& error) {
    fmt::print("\nGPU: skipped: {}\n", error.what());
    return;
  }
  fmt::print("\nGPU: {}\n", cuda::device_name());

  for (const std::string_view when : {"the first time", "again"}) {
    cuda::Transfer up;
    const double seconds = seconds_of([&] {
      up = cuda::copy_to_device(object, device->data(), stream);
      up.wait();
    });
    report(fmt::format("copy the model to the GPU {} ({})", when, to_string(up.path())), seconds,
           payload.size());
    verify_on_device(*device, payload, stream);
  }

  const auto part = payload.first(std::min(download_bytes, payload.size()));
  const TensorView source{device->data(), DType::bytes, {part.size()}};
  report(fmt::format("put {} from the GPU, into new memory", protocol::format_bytes(part.size())),
         seconds_of([&] { cuda::put_from_device(client, "from-gpu", source, stream).wait(); }),
         part.size());
  require_equal(client.get("from-gpu").tensor().bytes(), part, "the copy from the GPU");
}

}  // namespace tstore::demo
