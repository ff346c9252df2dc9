// The daemon's log, on standard error. Pass users' text through quote() first.

#pragma once

#include <string_view>

namespace tstore::server {

void start_log();
void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace tstore::server
