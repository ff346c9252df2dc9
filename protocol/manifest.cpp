#include "protocol/manifest.hpp"

#include <algorithm>

#include "protocol/fail.hpp"
#include "protocol/text.hpp"
#include "tstore/limits.hpp"

namespace tstore::protocol {
namespace {

template <class Element, class Vector>
std::span<const Element> elements_of(const Vector* vector) {
  if (vector == nullptr || vector->size() == 0) return {};
  return {reinterpret_cast<const Element*>(vector->Data()), vector->size()};
}

// The FlatBuffers verifier checks the alignment of a vector's length, but not of its elements.
template <class Vector>
bool is_aligned(const Vector* vector) {
  return vector == nullptr || vector->size() == 0 ||
         reinterpret_cast<std::uintptr_t>(vector->Data()) % alignof(std::uint64_t) == 0;
}

[[noreturn]] void malformed(std::string_view why) {
  fail(Errc::invalid, "the manifest is malformed: {}", why);
}

}  // namespace

TensorTable::TensorTable(const wire::Manifest& manifest)
    : TensorTable(elements_of<wire::TensorEntry>(manifest.tensors()),
                  elements_of<std::int64_t>(manifest.shapes()), manifest.names()->string_view(),
                  elements_of<std::uint32_t>(manifest.by_name())) {}

std::optional<std::size_t> TensorTable::find(std::string_view name) const {
  if (entries_.empty()) return name.empty() ? std::optional<std::size_t>(0) : std::nullopt;
  const auto name_of = [this](std::uint32_t index) { return (*this)[index].name; };
  const auto found = std::ranges::lower_bound(by_name_, name, {}, name_of);
  if (found == by_name_.end() || name_of(*found) != name) return std::nullopt;
  return *found;
}

void TensorTable::check(std::uint64_t payload_bytes) const {
  check_tensor_count(entries_.size());
  std::size_t name_at = 0;
  std::size_t shape_at = 0;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const wire::TensorEntry& entry = entries_[index];
    if (entry.name_at() != name_at || entry.shape_at() != shape_at) malformed("gaps in its arrays");
    name_at += entry.name_bytes();
    shape_at += entry.rank();
    if (name_at > names_.size() || shape_at > shapes_.size()) malformed("its arrays are too short");

    const TensorInfo tensor = (*this)[index];
    check_tensor_name(tensor.name);
    check_tensor(tensor.dtype, tensor.shape, tensor.bytes);
    if (tensor.offset > payload_bytes || tensor.bytes > payload_bytes - tensor.offset ||
        tensor.offset % alignment_for(tensor.bytes) != 0) {
      fail(Errc::invalid, "tensor {} is misaligned or outside its payload", quote(tensor.name));
    }
  }

  if (by_name_.size() != entries_.size()) malformed("its name order is incomplete");
  for (std::size_t at = 0; at < by_name_.size(); ++at) {
    if (by_name_[at] >= entries_.size()) malformed("its name order is out of range");
    const std::string_view name = (*this)[by_name_[at]].name;
    if (at > 0 && (*this)[by_name_[at - 1]].name >= name) {
      fail(Errc::invalid, "tensor name {} is used twice or out of order", quote(name));
    }
  }
}

void check_tensor(DType dtype, std::span<const std::int64_t> shape, std::uint64_t bytes) {
  const std::uint64_t needed = byte_size(dtype, shape);
  if (dtype == DType::string ? bytes < needed : bytes != needed) {
    fail(Errc::invalid, "a {} tensor of shape {} needs {} bytes, not {}", to_string(dtype),
         format_shape(shape), needed, bytes);
  }
}

void check_tensor_count(std::size_t count) {
  if (count == 0 || count > limits::tensors_per_object) {
    fail(Errc::invalid, "an object holds 1 to {} tensors, not {}", limits::tensors_per_object,
         count);
  }
}

void check_tensor_name(std::string_view name) {
  if (name.size() > limits::tensor_name_bytes) {
    fail(Errc::invalid, "tensor name {} has {} bytes; the limit is {}", quote(name), name.size(),
         limits::tensor_name_bytes);
  }
}

void check_metadata_size(std::size_t entries, std::size_t bytes) {
  if (entries > limits::metadata_entries || bytes > limits::metadata_bytes) {
    fail(Errc::invalid, "the metadata has {} entries and {} bytes; the limits are {} and {}",
         entries, bytes, limits::metadata_entries, limits::metadata_bytes);
  }
}

void check_manifest(std::span<const std::byte> buffer, std::uint64_t payload_bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(buffer.data()),
                                 buffer.size());
  if (!wire::VerifyManifestBuffer(verifier)) malformed("not a valid FlatBuffer");
  const wire::Manifest& manifest = *wire::GetManifest(buffer.data());
  if (!is_aligned(manifest.tensors()) || !is_aligned(manifest.shapes())) malformed("misaligned");
  TensorTable(manifest).check(payload_bytes);

  if (manifest.metadata() == nullptr) return;
  std::size_t bytes = 0;
  for (const wire::MetadataEntry* entry : *manifest.metadata()) {
    bytes += entry->key()->size() + entry->value()->size();
  }
  check_metadata_size(manifest.metadata()->size(), bytes);
}

}  // namespace tstore::protocol
