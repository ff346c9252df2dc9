// Timed rows of the demo's output.

#pragma once

#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace tstore::demo {

template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Also prints the rate, where `bytes` were moved.
inline void report(std::string_view what, double seconds, std::uint64_t bytes = 0) {
  const auto [unit, scale] = seconds < 1e-6   ? std::pair("ns", 1e9)
                             : seconds < 1e-3 ? std::pair("us", 1e6)
                                              : std::pair("ms", 1e3);
  const std::string rate = bytes == 0 ? "" : fmt::format("{:8.1f} GB/s", bytes / seconds / 1e9);
  fmt::print("  {:<56}{:9.1f} {}{}\n", what, seconds * scale, unit, rate);
}

}  // namespace tstore::demo
