#pragma once

#include <algorithm>
#include <chrono>

#include "tstore/client.hpp"

namespace tstore::detail {

// Spreads one timeout over several waits.
class Deadline {
 public:
  explicit Deadline(Timeout timeout) : timeout_(timeout) {
    if (timeout_ > Timeout::zero()) start_ = Clock::now();
  }

  // A timeout that has run out stays above zero, so that it is reported as a timeout.
  Timeout left() const {
    if (timeout_ <= Timeout::zero()) return timeout_;
    return std::max<Timeout>(timeout_ - (Clock::now() - start_), Timeout(1));
  }

 private:
  using Clock = std::chrono::steady_clock;

  Timeout timeout_;
  Clock::time_point start_;
};

}  // namespace tstore::detail
