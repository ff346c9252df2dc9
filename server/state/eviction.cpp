// The part of Objects that keeps the order of use and evicts by it.

#include <algorithm>

#include "server/state/objects.hpp"

namespace tstore::server {

bool Objects::evict(const std::function<bool(std::size_t)>& enough, bool best_effort) {
  if (oldest_ == 0) return false;
  for (Peer& peer : peers_) read_trace(peer);

  // Victims' extents are freed on trial, and nothing is committed until they prove enough. Each
  // round marks more candidates than the last, so that few scans serve any need.
  std::vector<RecordId> victims;
  std::vector<RecordId> held;
  std::vector<RecordId> candidates;
  RecordId next = oldest_;
  for (std::size_t round = 8; next != 0 && !enough(victims.size()); round *= 4) {
    candidates.clear();
    for (; next != 0 && candidates.size() < round; next = (*this)[next].newer) {
      catalog_.set((*this)[next].marked, true);
      candidates.push_back(next);
    }
    peers_.scan_references();
    for (const RecordId id : candidates) {
      const bool needed = !enough(victims.size());
      if (needed && !peers_.is_held(id)) {
        arena_.release((*this)[id].extent());
        victims.push_back(id);
        continue;
      }
      catalog_.set((*this)[id].marked, false);
      if (needed) held.push_back(id);
    }
  }
  for (const RecordId id : held) touch(id);

  if (!best_effort && !enough(victims.size())) {
    for (const RecordId id : victims) {
      arena_.reserve((*this)[id].extent());
      catalog_.set((*this)[id].marked, false);
    }
    return false;
  }
  for (const RecordId id : victims) {
    stage_unlisting(id);
    catalog_.discard(id);
    if (catalog_.is_long()) catalog_.commit();
  }
  catalog_.commit();
  return !victims.empty();
}

void Objects::touch(RecordId id) {
  if (!(*this)[id].evictable || id == newest_) return;
  unlink(id);
  link_newest(id);
}

void Objects::read_trace(Peer& peer) {
  const std::uint32_t end = peer.block.traced.load(std::memory_order_acquire);
  const std::uint32_t count = std::min(end - peer.trace_read, protocol::trace_entries);
  peer.trace_read = end;
  for (std::uint32_t at = end - count; at != end; ++at) {
    const RecordId id =
        peer.block.trace[at % protocol::trace_entries].load(std::memory_order_relaxed);
    const ObjectRecord* record = catalog_.find_object(id);
    if (record != nullptr && record->end == 0) touch(id);
  }
}

void Objects::link_newest(RecordId id) {
  ObjectRecord& record = (*this)[id];
  record.older = newest_;
  record.newer = 0;
  (newest_ != 0 ? (*this)[newest_].newer : oldest_) = id;
  newest_ = id;
}

void Objects::unlink(RecordId id) {
  const ObjectRecord& record = (*this)[id];
  (record.older != 0 ? (*this)[record.older].newer : oldest_) = record.newer;
  (record.newer != 0 ? (*this)[record.newer].older : newest_) = record.older;
}

}  // namespace tstore::server
