#pragma once

#include "bench/harness/result.hpp"
#include "bench/harness/trial.hpp"

namespace tstore::bench {

// Sets up each contender in a process of its own, then gives them one round at a time, starting
// each round with a different one. When it returns, or throws Interrupted, every process that they
// started is gone. `flip_byte` is for Payloads.
Result run_row(const Row& row, Placement placement, const Folders& folders, bool flip_byte);

}  // namespace tstore::bench
