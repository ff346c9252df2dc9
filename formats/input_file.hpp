#pragma once

#include <sys/stat.h>
#include <sys/uio.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "protocol/os/descriptor.hpp"

namespace tstore::formats {

// A regular file, read and never mapped: a mapping raises SIGBUS when its file shrinks. Threads may
// share it. Its errors leave the file's name to blame_file().
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& path() const noexcept { return path_; }
  std::uint64_t size() const noexcept { return opened_.st_size; }

  // Throws if the file is shorter than `bytes`, which `needer` takes.
  void require(std::uint64_t bytes, std::string_view needer) const;

  std::string read_header(std::uint64_t offset, std::uint64_t bytes) const;
  // The first `bytes`, or all of a shorter file.
  std::string peek(std::uint64_t bytes) const;
  // Fills at most IOV_MAX buffers, none of them empty, from consecutive bytes.
  void read(std::uint64_t offset, std::span<const iovec> buffers) const;

  // Throws if the file was written since it was opened. Renaming or replacing it does no harm.
  void check_unchanged() const;

 private:
  struct stat status() const;

  std::filesystem::path path_;
  os::Descriptor descriptor_;
  struct stat opened_ {};
};

// The unsigned little-endian number in up to eight bytes.
std::uint64_t little_endian(std::string_view bytes);

}  // namespace tstore::formats
