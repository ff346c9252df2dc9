// Copies a caller's tensor, with any strides, into the form that the store keeps.

#pragma once

#include <cstddef>
#include <cstdint>

#include "tstore/tensor.hpp"

namespace tstore::detail {

// The bytes that the tensor takes in the store. Throws `invalid` for a view that cannot be stored.
std::uint64_t stored_bytes(const TensorView& source);

// These take a view that stored_bytes() has accepted.

// Whether the source already is its stored form.
bool is_flat(const TensorView& source);

// A string tensor is stored as count + 1 offsets of 64 bits, then the text that they point into.
void write_tensor(std::byte* to, const TensorView& source, std::uint64_t bytes);

}  // namespace tstore::detail
