#pragma once

#include <span>
#include <string>

#include "bench/harness/machine.hpp"
#include "bench/harness/result.hpp"

namespace tstore::bench {

// The table, in the order that it is printed.
std::string format_heading(const Machine& machine);
std::string format_result(const Result& result);
std::string format_totals(std::span<const Result> results);

std::string format_json(const Machine& machine, bool quick, std::span<const Result> results);

}  // namespace tstore::bench
