#include "bench/floors/bare_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "bench/harness/trial.hpp"

namespace tstore::bench {
namespace {

// Older C libraries do not name these.
constexpr int populate_write = 23;
constexpr int collapse = 25;

}  // namespace

void BareMemory::Unmap::operator()(std::byte* first) const { munmap(first, bytes); }

BareMemory::BareMemory(std::size_t bytes)
    : bytes_((bytes + huge_page - 1) / huge_page * huge_page),
      file_(memfd_create("tsbench-floor", MFD_CLOEXEC)) {
  require(file_ && ftruncate(file_.get(), static_cast<off_t>(bytes_)) == 0,
          "cannot create shared memory");
}

BareMemory::Mapping BareMemory::map(int protection) const {
  std::size_t room = bytes_ + huge_page;
  void* const reserved = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(reserved != MAP_FAILED, "cannot reserve addresses");
  void* aligned = reserved;
  std::align(huge_page, bytes_, aligned, room);
  Mapping mapping(static_cast<std::byte*>(aligned), Unmap{room});
  if (aligned != reserved) munmap(reserved, bytes_ + huge_page - room);
  require(mmap(aligned, bytes_, protection, MAP_SHARED | MAP_FIXED, file_.get(), 0) != MAP_FAILED,
          "cannot map shared memory");
  return mapping;
}

void BareMemory::commit_page(const Mapping& mapping, std::size_t offset) const {
  // A collapse needs one small page to start from. If this fails too, the first write faults.
  std::byte* const page = mapping.get() + offset;
  if (fallocate(file_.get(), 0, static_cast<off_t>(offset), 1) != 0 ||
      madvise(page, huge_page, collapse) != 0) {
    madvise(page, huge_page, populate_write);
  }
}

void BareMemory::commit_all() const {
  const Mapping mapping = map(PROT_READ | PROT_WRITE);
  for (std::size_t offset = 0; offset < bytes_; offset += huge_page) commit_page(mapping, offset);
}

std::uint64_t BareMemory::committed_bytes() const {
  struct stat file {};
  require(fstat(file_.get(), &file) == 0, "cannot read the size of shared memory");
  return static_cast<std::uint64_t>(file.st_blocks) * 512;
}

}  // namespace tstore::bench
