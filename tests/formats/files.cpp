#include "tests/formats/files.hpp"

#include <fmt/core.h>

#include <fstream>

namespace tstore::test {
namespace {

std::string length_field(std::uint64_t length, std::size_t bytes) {
  return text_of(std::as_bytes(std::span(&length, 1)).first(bytes));
}

}  // namespace

std::string Store::write(const std::filesystem::path& name, std::string_view bytes) const {
  const std::filesystem::path path = folder / name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

Output Store::tsctl(const std::vector<std::string>& words) const {
  std::vector<std::string> command{TSTORE_TSCTL_PATH, "--socket", daemon.socket()};
  command.insert(command.end(), words.begin(), words.end());
  return run(command);
}

bool Store::is_empty() const {
  return client.list().empty() && eventually([&] { return client.stats().draft_bytes == 0; });
}

std::string safetensors_file(std::string_view header, std::string_view data) {
  return length_field(header.size(), 8).append(header).append(data);
}

std::string npy_file(std::string_view header, std::string_view data) {
  return std::string("\x93NUMPY\x01\0", 8) +
         length_field(header.size(), 2).append(header).append(data);
}

std::string u8_entry(std::string_view name, std::size_t begin, std::size_t end) {
  return fmt::format(R"("{}":{{"dtype":"U8","shape":[{}],"data_offsets":[{},{}]}})", name,
                     end - begin, begin, end);
}

std::string u8_file(std::string_view name, std::string_view data) {
  return safetensors_file('{' + u8_entry(name, 0, data.size()) + '}', data);
}

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace tstore::test
