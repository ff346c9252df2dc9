#pragma once

#include <string_view>

#include "protocol/fail.hpp"
#include "protocol/text.hpp"
#include "tstore/limits.hpp"

namespace tstore::protocol {

inline void check_key(std::string_view key) {
  if (key.empty() || key.size() > limits::key_bytes) {
    fail(Errc::invalid, "a key has 1 to {} bytes, and this one has {}", limits::key_bytes,
         key.size());
  }
}

[[noreturn]] inline void fail_exists(std::string_view key) {
  fail(Errc::exists, "key {} exists; remove it first, or use another key", quote(key));
}

[[noreturn]] inline void fail_not_found(std::string_view key) {
  fail(Errc::not_found, "key {} is not in the store; give a timeout to wait for it", quote(key));
}

}  // namespace tstore::protocol
