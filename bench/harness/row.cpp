#include "bench/harness/row.hpp"

#include <fmt/format.h>

namespace tstore::bench {

Target within(double times, const std::string& versus) {
  return {fmt::format("at most {:g}x the time of {}", times, versus), versus, times};
}

Target faster(double times, const std::string& versus) {
  return {fmt::format("at least {:g}x the speed of {}", times, versus), versus, 1 / times};
}

Target within_microseconds(double microseconds, const std::string& versus) {
  return {fmt::format("within {:g} us of {}", microseconds, versus), versus, 1, microseconds * 1e3};
}

Target at_most_bytes(double bytes) { return {fmt::format("at most {:g} B", bytes), "", 0, bytes}; }

std::string size_name(std::uint64_t bytes) {
  for (const char* unit : {"B", "KiB", "MiB"}) {
    if (bytes < 1024 || bytes % 1024 != 0) return std::to_string(bytes) + unit;
    bytes /= 1024;
  }
  return std::to_string(bytes) + "GiB";
}

}  // namespace tstore::bench
