#pragma once

#include <cstddef>

namespace tstore::bench {

using Copier = void (*)(std::byte* to, const std::byte* from, std::size_t bytes);

void copy_with_memcpy(std::byte* to, const std::byte* from, std::size_t bytes);

// The widest streaming stores that the CPU has, in address order or over four pages at a time.
// `to` is aligned to 64 bytes. Both are memcpy on CPUs other than x86-64.
void stream_in_order(std::byte* to, const std::byte* from, std::size_t bytes);
void stream_interleaved(std::byte* to, const std::byte* from, std::size_t bytes);

}  // namespace tstore::bench
