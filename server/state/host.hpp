#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "protocol/geometry.hpp"

namespace tstore::server {

using protocol::Extent;
using Clock = std::chrono::steady_clock;

struct Peer;

enum class Region { arena, catalog };

// Everything that the state machine needs from the system. The daemon implements it with Asio and
// system calls, and the tests with plain memory.
class Host {
 public:
  virtual ~Host() = default;

  virtual Clock::time_point now() = 0;
  virtual void wake(const std::atomic<std::uint32_t>& futex) = 0;

  // Calls Store::open for each child that `parent` has announced, or else
  // Store::note_unseen_holders, before it returns. It may call nothing else on the store.
  virtual void adopt_children(Peer& parent) = 0;

  // Why the system cannot spare this much memory now; empty if it can.
  virtual std::string shortage(std::uint64_t bytes) = 0;

  // These return at once. The host calls Store::committed or Store::given_back later.
  virtual void commit(Region region, std::vector<Extent> chunks) = 0;
  virtual void give_back(Extent chunk) = 0;
};

}  // namespace tstore::server
