#include "protocol/os/shared_memory.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>

#include "protocol/fail.hpp"
#include "protocol/geometry.hpp"
#include "protocol/text.hpp"

namespace tstore::os {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

Descriptor make_shared_memory(const char* name, std::uint64_t bytes) {
  // Past this limit ftruncate raises a signal that kills.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    protocol::fail(Errc::unavailable,
                   "cannot create {} of sparse shared memory: this process limits files to {}; "
                   "raise that with ulimit -f",
                   protocol::format_bytes(bytes), protocol::format_bytes(limit.rlim_cur));
  }
  Descriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, size_seals) != 0) {
    protocol::fail_system(Errc::unavailable, "create shared memory");
  }
  return file;
}

bool is_shared_memory(int descriptor, std::uint64_t bytes) {
  // The seals come first: they are answered without asking a file system, which could hang.
  const int seals = fcntl(descriptor, F_GET_SEALS);
  struct statfs system {};
  return seals >= 0 && (seals & size_seals) == size_seals && fstatfs(descriptor, &system) == 0 &&
         system.f_type == TMPFS_MAGIC && file_bytes(descriptor) == bytes;
}

std::uint64_t file_bytes(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) protocol::fail_system(Errc::invalid, "read a file's size");
  return static_cast<std::uint64_t>(status.st_size);
}

Mapping::Mapping(int descriptor, std::uint64_t bytes, Protection protection)
    : bytes_(protocol::round_up(bytes, static_cast<std::uint64_t>(getpagesize()))) {
  const auto refuse = [&] {
    protocol::fail_system(Errc::unavailable, "map " + protocol::format_bytes(bytes));
  };
  constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  const std::uint64_t padded = bytes_ + protocol::huge_page_bytes;
  void* reserved = mmap(nullptr, padded, PROT_NONE, anonymous, -1, 0);
  if (reserved == MAP_FAILED) refuse();

  auto* const first = static_cast<std::byte*>(reserved);
  const auto address = reinterpret_cast<std::uintptr_t>(first);
  const std::uint64_t lead = protocol::round_up(address, protocol::huge_page_bytes) - address;
  data_ = first + lead;
  if (mmap(data_, bytes_, protection == Protection::writable ? PROT_READ | PROT_WRITE : PROT_READ,
           MAP_FIXED | (descriptor < 0 ? anonymous : MAP_SHARED), descriptor, 0) == MAP_FAILED) {
    const int error = errno;
    munmap(first, padded);
    errno = error;
    refuse();
  }
  if (lead != 0) munmap(first, lead);
  munmap(data_ + bytes_, protocol::huge_page_bytes - lead);
  madvise(data_, bytes_, MADV_DONTDUMP);
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

}  // namespace tstore::os
