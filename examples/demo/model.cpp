#include "examples/demo/model.hpp"

#include <cstring>

#include "protocol/fail.hpp"
#include "protocol/text.hpp"

namespace tstore::demo {

std::uint64_t Model::bytes() const {
  std::uint64_t total = 0;
  for (const TensorSpec& spec : tensors_) total += byte_size(spec.dtype, spec.shape);
  return total;
}

void Model::verify(const Object& object) const {
  if (object.tensor_count() != tensors_.size()) {
    protocol::fail(Errc::invalid, "{} tensors were put, but {} came back", tensors_.size(),
                   object.tensor_count());
  }
  for (std::size_t index = 0; index < tensors_.size(); ++index) {
    const TensorSpec& spec = tensors_[index];
    const Tensor tensor = object.tensor(spec.name);
    const std::string what = "tensor " + protocol::quote(spec.name);
    if (tensor.dtype() != spec.dtype || Shape(tensor.shape()) != spec.shape) {
      protocol::fail(Errc::invalid, "{} came back with another dtype or shape", what);
    }
    require_equal(tensor.bytes(), expected_bytes(index), what);
  }
}

void fill_noise(std::span<std::byte> bytes, std::uint64_t seed) {
  std::byte* const out = bytes.data();
  const std::size_t words = bytes.size() / sizeof seed;
  for (std::size_t index = 0; index < words; ++index) {
    const std::uint64_t word = ((seed << 32) + index + 1) * 0x9e3779b97f4a7c15U;
    std::memcpy(out + index * sizeof word, &word, sizeof word);
  }
}

void require_equal(std::span<const std::byte> actual, std::span<const std::byte> expected,
                   std::string_view what) {
  if (actual.size() != expected.size() ||
      (!actual.empty() && std::memcmp(actual.data(), expected.data(), actual.size()) != 0)) {
    protocol::fail(Errc::invalid, "{} is not what was put", what);
  }
}

}  // namespace tstore::demo
