// The public calls: each checks its arguments and describes the copy as segments.

#include <map>
#include <utility>
#include <vector>

#include "client/source.hpp"
#include "cuda/pinned_arena.hpp"
#include "cuda/watcher.hpp"
#include "protocol/fail.hpp"
#include "protocol/text.hpp"
#include "tstore/cuda.hpp"

namespace tstore::cuda {
namespace {

using protocol::fail;

// A stream that can take a transfer, with its context current.
class OnStream {
 public:
  explicit OnStream(CUstream stream)
      : stream_(stream), context_(Context::of(stream)), scope_(context_.handle()) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(driver().stream_is_capturing(stream, &status), "use the stream");
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) {
      fail(Errc::invalid,
           "the stream is capturing a graph, whose replays would outlive the object; copy before "
           "or after the capture");
    }
  }

  Transfer start(Cargo cargo, std::span<const Segment> segments) const {
    return start_transfer(context_, stream_, std::move(cargo), segments);
  }

 private:
  CUstream stream_;
  Context& context_;
  ContextScope scope_;
};

std::string describe(std::string_view key, std::string_view name) {
  return name.empty() ? protocol::quote(key)
                      : "tensor " + protocol::quote(name) + " of " + protocol::quote(key);
}

void refuse_strings(std::string_view key, std::string_view name, DType dtype) {
  if (dtype == DType::string) {
    fail(Errc::invalid, "{} holds strings, which stay on the host; leave it out of GPU copies",
         describe(key, name));
  }
}

// The size of a tensor on the GPU. Throws if it cannot be copied from there.
std::uint64_t source_bytes(std::string_view key, std::string_view name, const TensorView& view) {
  refuse_strings(key, name, view.dtype);
  if (view.data == nullptr && element_count(view.shape) != 0) {
    fail(Errc::invalid, "{} has a null GPU address", describe(key, name));
  }
  const std::uint64_t bytes = detail::stored_bytes(view);
  if (!detail::is_flat(view)) {
    fail(Errc::invalid, "{} is not contiguous; make it so on the GPU first", describe(key, name));
  }
  return bytes;
}

// A lone segment, or none if it is empty.
std::span<const Segment> unless_empty(const Segment& segment) {
  return {&segment, segment.bytes != 0 ? 1U : 0U};
}

Transfer upload(const Object& object, const Segment& segment, Stream stream) {
  if (segment.device == 0 && segment.bytes != 0) {
    fail(Errc::invalid, "cannot copy {} to a null GPU address", protocol::quote(object.key()));
  }
  return OnStream(stream).start(object.share(), unless_empty(segment));
}

}  // namespace

std::optional<std::string> why_unavailable() {
  try {
    driver();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

Path pin(const Object& object) {
  const std::uint64_t bytes = object.payload().size();
  const Context& context = Context::of(nullptr);
  if (bytes == 0) return Path::registered;

  const ContextScope scope(context.handle());
  const detail::ArenaPlace place = detail::Access::place(object);
  PinnedArena& arena = PinnedArena::of(place);
  arena.forget_refusal();
  const std::uint64_t last = (place.offset() + bytes - 1) / protocol::chunk_bytes;
  for (std::uint64_t chunk = place.offset() / protocol::chunk_bytes; chunk <= last; ++chunk) {
    if (!arena.pin(place, chunk, context)) return Path::staged;
  }
  return Path::registered;
}

Transfer copy_to_device(const Object& object, void* device, Stream stream) {
  const std::string_view key = object.key();
  for (std::size_t index = 0, count = object.tensor_count(); index < count; ++index) {
    const Tensor tensor = object.tensor_at(index);
    refuse_strings(key, tensor.name(), tensor.dtype());
  }
  return upload(object, {0, device_address(device), object.payload().size()}, stream);
}

Transfer copy_to_device(const Object& object, const Tensor& tensor, void* device, Stream stream) {
  refuse_strings(object.key(), tensor.name(), tensor.dtype());
  const std::span<const std::byte> payload = object.payload();
  const std::span<const std::byte> bytes = tensor.bytes();
  if (!bytes.empty() &&
      (tensor.offset() > payload.size() || bytes.size() > payload.size() - tensor.offset() ||
       bytes.data() != payload.data() + tensor.offset())) {
    fail(Errc::invalid, "tensor {} did not come from {}; pass the Object that it came from",
         protocol::quote(tensor.name()), protocol::quote(object.key()));
  }
  return upload(object, {tensor.offset(), device_address(device), bytes.size()}, stream);
}

Transfer put_from_device(const Client& client, std::string_view key, const TensorView& tensor,
                         Stream stream, const PutOptions& options) {
  const std::uint64_t bytes = source_bytes(key, {}, tensor);
  const OnStream on(stream);
  const Segment segment{0, device_address(tensor.data), bytes};
  return on.start(client.create(key, tensor.dtype, tensor.shape, options), unless_empty(segment));
}

Transfer put_from_device(const Client& client, std::string_view key,
                         std::span<const NamedTensor> bundle, Stream stream,
                         const PutOptions& options) {
  std::vector<TensorSpec> specs;
  specs.reserve(bundle.size());
  std::map<std::pair<CUdeviceptr, std::uint64_t>, std::size_t> first_with_bytes;
  for (const auto& [name, view] : bundle) {
    const std::uint64_t bytes = source_bytes(key, name, view);
    TensorSpec& spec = specs.emplace_back(TensorSpec{name, view.dtype, view.shape});
    if (bytes == 0) continue;
    const auto [first, is_new] =
        first_with_bytes.try_emplace({device_address(view.data), bytes}, specs.size() - 1);
    if (!is_new) spec.tied_to = first->second;
  }

  const OnStream on(stream);
  Draft draft = client.create(key, specs, options);
  std::vector<Segment> segments;
  segments.reserve(first_with_bytes.size());
  for (const auto& [source, index] : first_with_bytes) {
    segments.push_back({draft.tensor_at(index).offset(), source.first, source.second});
  }
  return on.start(std::move(draft), segments);
}

}  // namespace tstore::cuda
