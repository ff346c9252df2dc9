#include "formats/input_file.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "protocol/fail.hpp"

namespace tstore::formats {

using protocol::fail;
using protocol::fail_system;

// O_NONBLOCK, or opening a FIFO would wait for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)) {
  if (!descriptor_) fail_system(Errc::invalid, "open it");
  opened_ = status();
  if (!S_ISREG(opened_.st_mode)) {
    fail(Errc::invalid, "it is not a regular file; write a pipe's contents to a file first");
  }
  if (size() == 0) fail(Errc::invalid, "it is empty");
}

void InputFile::require(std::uint64_t bytes, std::string_view needer) const {
  if (bytes > size()) {
    fail(Errc::invalid, "it is truncated: it has {} bytes, and {} needs {}", size(), needer, bytes);
  }
}

std::string InputFile::read_header(std::uint64_t offset, std::uint64_t bytes) const {
  require(offset + bytes, "its header");
  std::string text(bytes, '\0');
  const iovec buffer{text.data(), text.size()};
  if (bytes != 0) read(offset, {&buffer, 1});
  return text;
}

std::string InputFile::peek(std::uint64_t bytes) const {
  return read_header(0, std::min(bytes, size()));
}

void InputFile::read(std::uint64_t offset, std::span<const iovec> buffers) const {
  std::vector<iovec> unfilled(buffers.begin(), buffers.end());
  for (std::span<iovec> rest = unfilled; !rest.empty();) {
    const ssize_t result = preadv(descriptor_.get(), rest.data(), static_cast<int>(rest.size()),
                                  static_cast<off_t>(offset));
    if (result < 0 && errno == EINTR) continue;
    if (result < 0) fail_system(Errc::invalid, "read it");
    if (result == 0) {
      fail(Errc::invalid, "it shrank while it was being read; load it again once it is complete");
    }
    offset += result;
    for (auto bytes = static_cast<std::size_t>(result); bytes != 0;) {
      iovec& first = rest.front();
      const std::size_t filled = std::min(bytes, first.iov_len);
      first = {static_cast<std::byte*>(first.iov_base) + filled, first.iov_len - filled};
      if (first.iov_len == 0) rest = rest.subspan(1);
      bytes -= filled;
    }
  }
}

void InputFile::check_unchanged() const {
  const struct stat now = status();
  if (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
    fail(Errc::invalid, "it changed while it was being read; load it again once it is complete");
  }
}

struct stat InputFile::status() const {
  struct stat result {};
  if (fstat(descriptor_.get(), &result) != 0) fail_system(Errc::invalid, "examine it");
  return result;
}

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t at = bytes.size(); at-- > 0;) {
    value = value << 8 | static_cast<unsigned char>(bytes[at]);
  }
  return value;
}

}  // namespace tstore::formats
