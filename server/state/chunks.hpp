#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "server/state/host.hpp"

namespace tstore::server {

// Which chunks of a sparse region are backed by memory. The host does the slow work.
class Chunks {
 public:
  Chunks(Host& host, Region region, Extent space, std::uint64_t chunk_bytes)
      : host_(host), region_(region), space_(space), chunk_bytes_(chunk_bytes) {}

  // Notes that `extent` is being used, and asks the host for what it lacks and for the chunk after
  // it. True if all of it is backed now.
  bool back(Extent extent);

  // The host has finished with these chunks.
  void settle(std::span<const Extent> chunks, bool backed);

  // For an extent that a daemon before this one had backed.
  void assume_backed(Extent extent);

  // Gives back the chunks that `is_idle` accepted at the last sweep too and that nothing has used
  // since, but for one spare. True if another sweep may find more.
  bool sweep(const std::function<bool(Extent)>& is_idle);

  std::uint64_t backed_bytes() const;

 private:
  enum class State : std::uint8_t { absent, changing, backed, idle };

  std::size_t index_of(std::uint64_t offset) const {
    return (offset - space_.begin) / chunk_bytes_;
  }
  Extent extent_of(std::size_t index) const;
  std::span<State> states_of(Extent extent);
  bool request(Extent extent);

  Host& host_;
  Region region_;
  Extent space_;
  std::uint64_t chunk_bytes_;
  std::vector<State> states_;  // the chunks past its end are absent
};

}  // namespace tstore::server
