#include "cli/progress_line.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "protocol/text.hpp"

namespace tstore::cli {
namespace {

constexpr std::chrono::milliseconds redraw_interval{100};
constexpr std::uint64_t bar_width = 20;
constexpr const char* erase_line = "\r\x1b[K";

}  // namespace

ProgressLine::ProgressLine(std::string_view activity)
    : activity_(activity), enabled_(isatty(STDERR_FILENO) != 0) {}

ProgressLine::~ProgressLine() {
  if (drawn_at_) std::fputs(erase_line, stderr);
}

void ProgressLine::show(std::uint64_t done_bytes, std::uint64_t total_bytes) {
  if (!enabled_ || total_bytes == 0) return;
  const auto now = std::chrono::steady_clock::now();
  if (drawn_at_ && now - *drawn_at_ < redraw_interval && done_bytes != total_bytes) return;
  drawn_at_ = now;
  const std::string line =
      fmt::format("{}{} [{:<{}}] {:3}%  {} of {}", erase_line, activity_,
                  std::string(done_bytes * bar_width / total_bytes, '#'), bar_width,
                  done_bytes * 100 / total_bytes, protocol::format_bytes(done_bytes),
                  protocol::format_bytes(total_bytes));
  std::fputs(line.c_str(), stderr);
}

}  // namespace tstore::cli
