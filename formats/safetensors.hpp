// A safetensors file is the length of its header in eight bytes, the header in JSON, and the
// tensors' bytes with no gaps.

#pragma once

#include <cstdint>
#include <string_view>

#include "formats/contents.hpp"

namespace tstore::formats {

inline constexpr std::uint64_t safetensors_length_bytes = 8;
inline constexpr std::string_view safetensors_metadata_key = "__metadata__";

// Throws for a header longer than the reference library reads.
void check_safetensors_header_bytes(std::uint64_t bytes);

// The format's name for the dtype. Throws if it has none, or if the tensor ends inside a byte.
std::string_view safetensors_dtype(DType dtype, std::span<const std::int64_t> shape);

// Accepts what the reference library does, and also tensors that share one range.
Contents read_safetensors(InputFile file);

}  // namespace tstore::formats
