#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "server/state/catalog.hpp"

namespace tstore::server {

// The requests that wait, by each thing that can end a wait.
class Waiters {
 public:
  struct Wait {
    Ticket ticket;
    Clock::time_point deadline;
    std::uint64_t bytes = 0;  // for a Create
    std::string_view key;     // for a Get
    std::uint32_t hash = 0;
    std::uint32_t slot = 0;
  };

  explicit Waiters(Catalog& catalog) : catalog_(catalog) {}

  void load(RecordId id);
  RecordId stage_new(const Wait& wait);
  void stage_end(RecordId id);

  const WaiterRecord& operator[](RecordId id) const { return catalog_.record<WaiterRecord>(id); }
  std::size_t size() const { return by_call_.size(); }
  bool any_get() const { return !gets_.empty(); }

  // These return copies, since answering a waiter removes it.
  std::vector<RecordId> all() const;
  std::vector<RecordId> of_connection(RecordId connection) const;
  std::vector<RecordId> gets_of(std::string_view key, std::uint32_t hash) const;
  std::vector<RecordId> creates() const;  // oldest first

  RecordId of_call(RecordId connection, std::uint32_t call) const;

  // Takes one waiter off the clock whose deadline has passed, or returns zero.
  RecordId pop_expired(Clock::time_point now);
  Clock::time_point next_deadline() const;

 private:
  Catalog& catalog_;
  std::map<std::pair<RecordId, std::uint32_t>, RecordId> by_call_;
  std::set<std::pair<std::int64_t, RecordId>> by_deadline_;
  std::set<std::pair<std::uint32_t, RecordId>> gets_;     // by hash
  std::set<std::pair<std::uint64_t, RecordId>> creates_;  // by arrival
};

}  // namespace tstore::server
