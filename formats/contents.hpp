#pragma once

#include <cstddef>
#include <vector>

#include "formats/input_file.hpp"
#include "protocol/geometry.hpp"
#include "tstore/tensor.hpp"

namespace tstore::formats {

struct FileTensor {
  std::string name;
  DType dtype = DType::bytes;
  std::vector<std::int64_t> shape;
  protocol::Extent range;  // in the file, and as long as the dtype and shape say
  bool fortran_order = false;
  std::size_t swapped_bytes = 0;  // the width of each number, if they are big-endian
};

// What a checked header says. Two tensors' ranges are identical or apart, and within the file.
struct Contents {
  InputFile file;
  std::vector<FileTensor> tensors;
  Metadata metadata;
};

// The indices of the tensors that have bytes, by their place in the file and then by index.
std::vector<std::size_t> file_order(const std::vector<FileTensor>& tensors);

// Throws unless the tensors' ranges fill the file from `begin` to its end.
void check_ranges(const Contents& contents, std::uint64_t begin);

}  // namespace tstore::formats
