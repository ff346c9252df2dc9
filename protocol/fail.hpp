#pragma once

#include <fmt/core.h>

#include <string_view>

#include "tstore/error.hpp"

namespace tstore::protocol {

[[noreturn, gnu::cold]] void vfail(Errc code, fmt::string_view format, fmt::format_args args);

// Throws an Error. Pass users' text through quote() first.
template <class... Args>
[[noreturn, gnu::cold]] void fail(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  vfail(code, format, fmt::make_format_args(args...));
}

// Throws "cannot <action>: <what errno says>", and names the limit if descriptors ran out.
[[noreturn, gnu::cold]] void fail_system(Errc code, std::string_view action);

}  // namespace tstore::protocol
