#include "tstore/dtype.hpp"

#include <algorithm>
#include <array>

#include "protocol/fail.hpp"
#include "protocol/text.hpp"
#include "tstore/limits.hpp"

namespace tstore {
namespace {

struct Traits {
  std::string_view name;
  unsigned bits;
};

constexpr auto traits = std::to_array<Traits>({
    {"bool", 8},        {"i8", 8},        {"i16", 16},           {"i32", 32},
    {"i64", 64},        {"u8", 8},        {"u16", 16},           {"u32", 32},
    {"u64", 64},        {"f16", 16},      {"bf16", 16},          {"f32", 32},
    {"f64", 64},        {"c32", 32},      {"c64", 64},           {"c128", 128},
    {"f8_e3m4", 8},     {"f8_e4m3", 8},   {"f8_e4m3b11fnuz", 8}, {"f8_e4m3fn", 8},
    {"f8_e4m3fnuz", 8}, {"f8_e5m2", 8},   {"f8_e5m2fnuz", 8},    {"f8_e8m0fnu", 8},
    {"f6_e2m3fn", 6},   {"f6_e3m2fn", 6}, {"f4_e2m1fn", 4},      {"bytes", 8},
    {"string", 0},
});
static_assert(traits.size() == static_cast<std::size_t>(DType::string) + 1);

// Far above any memory, and low enough that a count of bits cannot overflow.
constexpr std::uint64_t max_elements = std::uint64_t{1} << 56;

bool is_known(DType dtype) { return static_cast<std::size_t>(dtype) < traits.size(); }

}  // namespace

std::string_view to_string(DType dtype) noexcept {
  return is_known(dtype) ? traits[static_cast<std::size_t>(dtype)].name : "unknown";
}

std::optional<DType> parse_dtype(std::string_view name) noexcept {
  const auto* found = std::ranges::find(traits, name, &Traits::name);
  if (found == traits.end()) return std::nullopt;
  return static_cast<DType>(found - traits.begin());
}

unsigned bit_width(DType dtype) noexcept {
  return is_known(dtype) ? traits[static_cast<std::size_t>(dtype)].bits : 0;
}

std::uint64_t element_count(std::span<const std::int64_t> shape) {
  if (shape.size() > limits::rank) {
    protocol::fail(Errc::invalid, "a shape has {} axes; the limit is {}", shape.size(),
                   limits::rank);
  }
  // A zero does not excuse the other extents: readers multiply them to get strides.
  std::uint64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) {
      protocol::fail(Errc::invalid, "shape {} has a negative extent",
                     protocol::format_shape(shape));
    }
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count) || count > max_elements) {
      protocol::fail(Errc::invalid, "the size of shape {} overflows",
                     protocol::format_shape(shape));
    }
  }
  return empty ? 0 : count;
}

std::uint64_t byte_size(DType dtype, std::span<const std::int64_t> shape) {
  if (!is_known(dtype)) {
    protocol::fail(Errc::invalid, "{} is not a dtype", static_cast<unsigned>(dtype));
  }
  const std::uint64_t count = element_count(shape);
  if (dtype == DType::string) return (count + 1) * sizeof(std::uint64_t);
  return (count * bit_width(dtype) + 7) / 8;
}

}  // namespace tstore
