#include "formats/checkpoint.hpp"

#include <fnmatch.h>
#include <strings.h>

#include <set>

#include "formats/blame.hpp"
#include "formats/npy.hpp"
#include "formats/safetensors.hpp"
#include "formats/shards.hpp"

namespace tstore::formats {
namespace {

namespace fs = std::filesystem;
using protocol::fail;
using protocol::quote;

// As in a shell, hidden files match nothing: macOS leaves a "._" twin beside each file.
bool matches(const std::string& name, const char* pattern) {
  return fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0;
}

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.insert(entry->path().filename());
  }
  if (error) fail(Errc::invalid, "cannot list it: {}", error.message());
  return names;
}

std::string choose_file(const fs::path& folder) {
  const std::set<std::string> names = names_in(folder);
  // The order in which Transformers looks.
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (names.contains(usual)) return usual;
  }

  std::vector<std::string> candidates;
  std::string shard;
  for (const std::string& name : names) {
    if (matches(name, "*-[0-9]*-of-[0-9]*.safetensors")) {
      shard = name;
    } else if (matches(name, "*.safetensors") || matches(name, "*.safetensors.index*.json")) {
      candidates.push_back(name);
    }
  }
  if (candidates.size() > 1) {
    fail(Errc::invalid, "it holds several checkpoints, such as {} and {}; name the one to load",
         quote(candidates[0]), quote(candidates[1]));
  }
  if (!shard.empty() && (candidates.empty() || !candidates[0].ends_with(".json"))) {
    fail(Errc::invalid, "it holds shard {} but no index, such as model.safetensors.index.json",
         quote(shard));
  }
  if (candidates.empty()) {
    fail(Errc::invalid, "it holds no .safetensors file or index; name a file, or a subfolder");
  }
  return candidates[0];
}

}  // namespace

std::vector<Contents> open_checkpoint(const fs::path& path) {
  std::error_code ignored;  // opening the file reports the same fault
  const fs::path chosen = fs::is_directory(path, ignored)
                              ? path / blame_file(path, [&] { return choose_file(path); })
                              : path;
  if (strcasecmp(chosen.extension().c_str(), ".json") == 0) return read_shards(chosen);

  std::vector<Contents> files;
  blame_file(chosen, [&] {
    InputFile file(chosen);
    const auto read = is_npy(file) ? read_npy : read_safetensors;
    files.push_back(read(std::move(file)));
    if (files.back().tensors.empty()) fail(Errc::invalid, "it holds no tensors");
  });
  return files;
}

}  // namespace tstore::formats
