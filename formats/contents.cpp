#include "formats/contents.hpp"

#include <algorithm>
#include <tuple>

#include "protocol/fail.hpp"
#include "protocol/text.hpp"

namespace tstore::formats {

using protocol::fail;
using protocol::quote;

std::vector<std::size_t> file_order(const std::vector<FileTensor>& tensors) {
  std::vector<std::size_t> order;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (!tensors[index].range.empty()) order.push_back(index);
  }
  std::ranges::sort(order, [&](std::size_t a, std::size_t b) {
    return std::tie(tensors[a].range.begin, a) < std::tie(tensors[b].range.begin, b);
  });
  return order;
}

void check_ranges(const Contents& contents, std::uint64_t begin) {
  std::uint64_t end = begin;
  const FileTensor* previous = nullptr;
  for (const std::size_t index : file_order(contents.tensors)) {
    const FileTensor& tensor = contents.tensors[index];
    if (previous != nullptr && tensor.range.begin < end && tensor.range != previous->range) {
      fail(Errc::invalid, "tensors {} and {} overlap", quote(previous->name), quote(tensor.name));
    }
    if (tensor.range.begin > end) {
      fail(Errc::invalid, "there is a gap of {} before tensor {}",
           protocol::format_bytes(tensor.range.begin - end), quote(tensor.name));
    }
    end = tensor.range.end;
    previous = &tensor;
  }
  contents.file.require(end, "its data");
  if (contents.file.size() > end) {
    fail(Errc::invalid, "it has {} left over after its last tensor",
         protocol::format_bytes(contents.file.size() - end));
  }
}

}  // namespace tstore::formats
