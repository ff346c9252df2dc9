#pragma once

#include <filesystem>
#include <string_view>

#include "protocol/fail.hpp"
#include "protocol/text.hpp"

namespace tstore::formats {

// Runs `action`, and puts the file's name in front of any Error that it throws.
template <class Action>
auto blame_file(const std::filesystem::path& path, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    protocol::fail(error.code(), "{}: {}", protocol::quote(path.native()), error.what());
  }
}

template <class Action>
auto blame_tensor(std::string_view name, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    protocol::fail(error.code(), "tensor {}: {}", protocol::quote(name), error.what());
  }
}

}  // namespace tstore::formats
