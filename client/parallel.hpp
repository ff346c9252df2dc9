#pragma once

#include <cstddef>
#include <functional>

namespace tstore::detail {

// Runs task(0) ... task(count - 1) on the calling thread and at most `threads - 1` of the
// process's copy threads, and returns when all have finished. Uses fewer threads when the process
// has fewer CPUs or other calls keep them busy. After a task throws no new one starts, and the
// first exception is rethrown. Works in a forked child.
void parallel_for(std::size_t count, unsigned threads,
                  const std::function<void(std::size_t)>& task);

}  // namespace tstore::detail
