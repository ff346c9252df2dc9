#include "formats/shards.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "formats/blame.hpp"
#include "formats/json.hpp"
#include "formats/safetensors.hpp"
#include "tstore/limits.hpp"

namespace tstore::formats {
namespace {

namespace fs = std::filesystem;
using Kind = JsonValue::Kind;
using protocol::fail;
using protocol::quote;

using WeightMap = std::map<std::string, std::string>;  // from a tensor's name to its shard's

// An index comes from a stranger as often as not, and must not choose files outside its folder.
std::string shard_name(const JsonValue& value) {
  if (value.kind != Kind::string) fail(Errc::invalid, "its shard's name is not a string");
  const fs::path path = fs::path(value.string).lexically_normal();
  if (path.empty() || path.is_absolute() || *path.begin() == ".." ||
      value.string.find('\0') != std::string_view::npos) {
    fail(Errc::invalid, "shard {} is not a file in the index's folder", quote(value.string));
  }
  if (path.extension() == ".bin") {
    fail(Errc::invalid, "shard {} is a PyTorch file; convert the checkpoint to safetensors",
         quote(value.string));
  }
  return path;
}

WeightMap read_weight_map(const InputFile& index) {
  if (index.size() > limits::request_bytes) {
    fail(Errc::invalid, "an index may take at most {} bytes", limits::request_bytes);
  }
  WeightMap weight_map;
  bool is_object = false;
  walk_json(index.peek(index.size()), [&](JsonPath path, const JsonValue& value) {
    if (path.empty() || path[0] != "weight_map") return;
    if (path.size() == 1) {
      is_object = value.kind == Kind::object;
    } else if (is_object) {
      weight_map[path[1]] = blame_tensor(path[1], [&] { return shard_name(value); });
    }
  });
  if (weight_map.empty()) {
    fail(Errc::invalid, "it is not the index of a checkpoint: no \"weight_map\" lists tensors");
  }
  return weight_map;
}

// Keeps the copy that the index names of a tensor that several shards hold. A tensor that the index
// leaves out is kept too.
void select_tensors(Contents& shard, const std::string& name, const WeightMap& weight_map,
                    WeightMap& found_in) {
  std::erase_if(shard.tensors, [&](const FileTensor& tensor) {
    const auto listed = weight_map.find(tensor.name);
    return listed != weight_map.end() && listed->second != name;
  });
  for (const FileTensor& tensor : shard.tensors) {
    if (const auto [other, is_new] = found_in.emplace(tensor.name, name); !is_new) {
      fail(Errc::invalid, "tensor {} is also in {}, and the index does not choose between them",
           quote(tensor.name), quote(other->second));
    }
  }
}

// Leaves out what earlier shards said, and renames the keys on which this one differs from them.
void select_metadata(Contents& shard, const std::string& name, Metadata& earlier) {
  Metadata kept;
  for (const auto& [key, value] : shard.metadata) {
    if (const auto [first, is_new] = earlier.emplace(key, value); is_new) {
      kept.emplace(key, value);
    } else if (first->second != value) {
      kept.emplace(fmt::format("{}:{}", name, key), value);
    }
  }
  shard.metadata = std::move(kept);
}

}  // namespace

std::vector<Contents> read_shards(const fs::path& index_path) {
  const WeightMap weight_map =
      blame_file(index_path, [&] { return read_weight_map(InputFile(index_path)); });
  std::set<std::string> names;
  for (const auto& listed : weight_map) names.insert(listed.second);

  // Links are not resolved first: in a model cache, only the link has the shards beside it.
  const fs::path folder = index_path.parent_path();
  std::vector<Contents> shards;
  WeightMap found_in;
  Metadata metadata;
  for (const std::string& name : names) {
    blame_file(folder / name, [&] {
      Contents& shard = shards.emplace_back(read_safetensors(InputFile(folder / name)));
      select_tensors(shard, name, weight_map, found_in);
      select_metadata(shard, name, metadata);
    });
  }
  for (const auto& [tensor, name] : weight_map) {
    if (!found_in.contains(tensor)) {
      fail(Errc::invalid, "{}: it has no tensor {}, which the index says that it has",
           quote((folder / name).native()), quote(tensor));
    }
  }
  return shards;
}

}  // namespace tstore::formats
