#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tstore {

// A list of extents or strides that allocates nothing at ordinary ranks: {}, {1024}, {rows, cols}.
class Shape {
 public:
  Shape() = default;

  template <std::integral... Extents>
  Shape(Extents... extents) : size_(sizeof...(Extents)) {
    if constexpr (sizeof...(Extents) <= inline_rank) {
      inline_ = {static_cast<std::int64_t>(extents)...};
    } else {
      spilled_ = {static_cast<std::int64_t>(extents)...};
    }
  }

  Shape(std::span<const std::int64_t> extents) : size_(extents.size()) {
    if (size_ <= inline_rank) {
      std::copy(extents.begin(), extents.end(), inline_.begin());
    } else {
      spilled_.assign(extents.begin(), extents.end());
    }
  }

  Shape(const std::vector<std::int64_t>& extents) : Shape(std::span(extents)) {}

  std::size_t size() const noexcept { return size_ <= inline_rank ? size_ : spilled_.size(); }
  bool empty() const noexcept { return size() == 0; }
  const std::int64_t* data() const noexcept {
    return size_ <= inline_rank ? inline_.data() : spilled_.data();
  }
  const std::int64_t* begin() const noexcept { return data(); }
  const std::int64_t* end() const noexcept { return data() + size(); }
  std::int64_t operator[](std::size_t axis) const noexcept { return data()[axis]; }

  friend bool operator==(const Shape& a, const Shape& b) noexcept {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  static constexpr std::size_t inline_rank = 5;

  std::size_t size_ = 0;
  std::array<std::int64_t, inline_rank> inline_{};
  std::vector<std::int64_t> spilled_;
};

}  // namespace tstore
