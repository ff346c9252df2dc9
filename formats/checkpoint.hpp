#pragma once

#include <filesystem>
#include <vector>

#include "formats/contents.hpp"

namespace tstore::formats {

// Opens the files that a path stands for and checks their headers. They hold at least one tensor.
std::vector<Contents> open_checkpoint(const std::filesystem::path& path);

}  // namespace tstore::formats
