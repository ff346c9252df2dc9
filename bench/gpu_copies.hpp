// The ways of moving tensors between shared memory and a GPU that the GPU rows compare.

#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "bench/harness/trial.hpp"

namespace tstore::bench {

enum class GpuMethod { ours, pinned, pageable, register_per_copy };
enum class GpuWork { upload, download, first_upload };

// Tensors that lie end to end. Each size is a multiple of 256, so the store adds no padding.
using TensorSizes = std::vector<std::uint64_t>;

inline std::uint64_t total_of(const TensorSizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0});
}

// A contender's body. On the test driver it copies and verifies, but records no time and ends by
// throwing Unavailable.
void time_gpu_copies(Trial& trial, GpuMethod method, GpuWork work, const TensorSizes& sizes);

}  // namespace tstore::bench
