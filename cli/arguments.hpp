#pragma once

#include <span>
#include <variant>

#include "cli/commands.hpp"

namespace tstore::cli {

// The words after the program's name. Gives an Exit once it has printed help or a mistake.
std::variant<Arguments, Exit> parse_arguments(std::span<char* const> words);

}  // namespace tstore::cli
