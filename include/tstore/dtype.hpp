#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tstore/export.hpp"

namespace tstore {

// Element types, all little-endian. The narrow floats are spelled as in DLPack. The values cross
// the process boundary: append, never renumber.
enum class DType : std::uint8_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  c32,  // complex types are named by their whole width
  c64,
  c128,
  f8_e3m4,
  f8_e4m3,
  f8_e4m3b11fnuz,
  f8_e4m3fn,
  f8_e4m3fnuz,
  f8_e5m2,
  f8_e5m2fnuz,
  f8_e8m0fnu,
  f6_e2m3fn,  // packed with no gaps; the shape counts elements, not bytes
  f6_e3m2fn,
  f4_e2m1fn,
  bytes,   // uninterpreted
  string,  // variable length, host only
};

// "f32", "bool", "f8_e4m3fn".
TSTORE_API std::string_view to_string(DType dtype) noexcept;
TSTORE_API std::optional<DType> parse_dtype(std::string_view name) noexcept;

// Bits in one element; 0 for `string`.
TSTORE_API unsigned bit_width(DType dtype) noexcept;

// Throws `invalid` for a negative extent, a rank past the limit, or a count that overflows.
TSTORE_API std::uint64_t element_count(std::span<const std::int64_t> shape);

// Bytes of a contiguous tensor, rounded up for packed types. For `string`, the bytes of the table
// of offsets that precedes the text. Throws as element_count does.
TSTORE_API std::uint64_t byte_size(DType dtype, std::span<const std::int64_t> shape);

}  // namespace tstore
