// A sharded checkpoint is safetensors files and a JSON index, whose "weight_map" names the file of
// each tensor.

#pragma once

#include <filesystem>
#include <vector>

#include "formats/contents.hpp"

namespace tstore::formats {

// The shards in the order of their names. No two have a tensor's name or a metadata key in common.
std::vector<Contents> read_shards(const std::filesystem::path& index_path);

}  // namespace tstore::formats
