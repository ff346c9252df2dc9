#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tstore::cli {

// A line on standard error that redraws itself and is erased at the end. Shows nothing unless that
// is a terminal.
class ProgressLine {
 public:
  explicit ProgressLine(std::string_view activity);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void show(std::uint64_t done_bytes, std::uint64_t total_bytes);

 private:
  std::string_view activity_;
  bool enabled_;
  std::optional<std::chrono::steady_clock::time_point> drawn_at_;
};

}  // namespace tstore::cli
