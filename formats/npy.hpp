// A .npy file is a signature, a version, the length of its header, the header as a Python dict, and
// one array's bytes.

#pragma once

#include "formats/contents.hpp"

namespace tstore::formats {

bool is_npy(const InputFile& file);

// One tensor with an empty name.
Contents read_npy(InputFile file);

}  // namespace tstore::formats
