#include "server/log.hpp"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace tstore::server {

void start_log() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("tensorstored"));
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$: %v");
}

void log_info(std::string_view message) { spdlog::info(message); }
void log_warning(std::string_view message) { spdlog::warn(message); }
void log_error(std::string_view message) { spdlog::error(message); }

}  // namespace tstore::server
