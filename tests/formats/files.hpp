// Files made byte by byte, so that they can be wrong in ways that no library would write.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/daemon.hpp"

namespace tstore::test {

// A daemon, a client of it and a folder for files.
struct Store {
  explicit Store(const std::string& memory = "64MiB") : daemon(memory), client(daemon.connect()) {}

  // Returns the file's path.
  std::string write(const std::filesystem::path& name, std::string_view bytes) const;
  Output tsctl(const std::vector<std::string>& words) const;
  // Whether the store holds neither an object nor a draft.
  bool is_empty() const;

  Daemon daemon;
  Client client;
  os::ScratchFolder folder;
};

std::string safetensors_file(std::string_view header, std::string_view data = "");
std::string npy_file(std::string_view header, std::string_view data = "");

// A header's member for a vector of bytes.
std::string u8_entry(std::string_view name, std::size_t begin, std::size_t end);
// A whole file with one such tensor.
std::string u8_file(std::string_view name, std::string_view data);

std::string text_of(std::span<const std::byte> bytes);

}  // namespace tstore::test
