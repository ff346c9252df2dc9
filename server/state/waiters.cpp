#include "server/state/waiters.hpp"

#include "protocol/fail.hpp"

namespace tstore::server {

void Waiters::load(RecordId id) {
  const WaiterRecord& record = (*this)[id];
  by_call_.emplace(std::pair(record.ticket.connection, record.ticket.call), id);
  by_deadline_.emplace(record.deadline_ns, id);
  if (record.key_bytes != 0) {
    gets_.emplace(record.hash, id);
  } else {
    creates_.emplace(record.arrival, id);
    catalog_.header().space_wanted = 1;
  }
}

RecordId Waiters::stage_new(const Wait& wait) {
  if (of_call(wait.ticket.connection, wait.ticket.call) != 0) {
    protocol::fail(Errc::invalid, "call {} is already waiting", wait.ticket.call);
  }
  const RecordId id =
      catalog_.allocate(sizeof(WaiterRecord) + wait.key.size(), Catalog::Purpose::bookkeeping);
  auto& record = catalog_.record<WaiterRecord>(id);
  record.ticket = wait.ticket;
  record.slot = wait.slot;
  record.arrival = catalog_.next_commit();
  record.deadline_ns = wait.deadline.time_since_epoch().count();
  record.bytes = wait.bytes;
  record.hash = wait.hash;
  record.key_bytes = wait.key.copy(reinterpret_cast<char*>(&record + 1), wait.key.size());
  catalog_.stage(record.kind, waiter_kind);
  load(id);
  return id;
}

void Waiters::stage_end(RecordId id) {
  const WaiterRecord& record = (*this)[id];
  by_call_.erase({record.ticket.connection, record.ticket.call});
  by_deadline_.erase({record.deadline_ns, id});
  gets_.erase({record.hash, id});
  if (creates_.erase({record.arrival, id}) != 0 && creates_.empty()) {
    catalog_.header().space_wanted = 0;
  }
  catalog_.discard(id);
}

std::vector<RecordId> Waiters::all() const {
  std::vector<RecordId> found;
  found.reserve(by_call_.size());
  for (const auto& entry : by_call_) found.push_back(entry.second);
  return found;
}

std::vector<RecordId> Waiters::of_connection(RecordId connection) const {
  std::vector<RecordId> found;
  for (auto at = by_call_.lower_bound({connection, 0});
       at != by_call_.end() && at->first.first == connection; ++at) {
    found.push_back(at->second);
  }
  return found;
}

std::vector<RecordId> Waiters::gets_of(std::string_view key, std::uint32_t hash) const {
  std::vector<RecordId> found;
  for (auto at = gets_.lower_bound({hash, 0}); at != gets_.end() && at->first == hash; ++at) {
    if ((*this)[at->second].key() == key) found.push_back(at->second);
  }
  return found;
}

std::vector<RecordId> Waiters::creates() const {
  std::vector<RecordId> found;
  found.reserve(creates_.size());
  for (const auto& entry : creates_) found.push_back(entry.second);
  return found;
}

RecordId Waiters::of_call(RecordId connection, std::uint32_t call) const {
  const auto found = by_call_.find({connection, call});
  return found == by_call_.end() ? 0 : found->second;
}

RecordId Waiters::pop_expired(Clock::time_point now) {
  if (next_deadline() > now) return 0;
  return by_deadline_.extract(by_deadline_.begin()).value().second;
}

Clock::time_point Waiters::next_deadline() const {
  if (by_deadline_.empty()) return Clock::time_point::max();
  return Clock::time_point(Clock::duration(by_deadline_.begin()->first));
}

}  // namespace tstore::server
