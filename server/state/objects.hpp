#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "protocol/message.hpp"
#include "server/state/index.hpp"
#include "server/state/peers.hpp"

namespace tstore::server {

// The life of an object's record: listed by a seal, retired by a remove, and freed when no one
// holds it. Evictable objects are also kept in order of use.
class Objects {
 public:
  struct Tally {
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;  // of extents

    void add(const ObjectRecord& record) { ++count, bytes += record.extent().size(); }
    void remove(const ObjectRecord& record) { --count, bytes -= record.extent().size(); }
  };

  Objects(Catalog& catalog, Peers& peers, ExtentAllocator& arena)
      : catalog_(catalog), peers_(peers), arena_(arena), index_(catalog) {}

  void load(std::vector<RecordId> objects);

  std::uint32_t hash(std::string_view key) const { return index_.hash(key); }
  RecordId find(std::string_view key) const { return index_.find(key, hash(key)); }
  ObjectRecord& operator[](RecordId id) const { return catalog_.record<ObjectRecord>(id); }

  // Stages all of the objects, with the peer's grants cut to match, or throws with nothing changed.
  // Returns their records, valid until the next call.
  std::span<const RecordId> stage_seals(Peer& peer, std::span<const protocol::SealRequest> seals);
  void stage_retirement(RecordId id);

  // Frees the retired objects that no one holds.
  void reclaim();
  // Both evict only objects that no one holds, least recently used first.
  // Allocates an extent in the room that evicting makes. Evicts nothing if that cannot be done.
  std::optional<Extent> evict_for(std::uint64_t bytes);
  // False if there was none to evict.
  bool evict_oldest(std::size_t count);
  void touch(RecordId id);

  const Tally& listed() const { return listed_; }
  const Tally& evictable() const { return evictable_; }
  const Tally& retired() const { return retired_; }
  // Since the last reclaim().
  std::uint64_t newly_retired_bytes() const { return retired_.bytes - still_held_bytes_; }

 private:
  void find_runs(Peer& peer, std::span<const protocol::SealRequest> seals);
  RecordId write_record(const protocol::SealRequest& seal, std::uint32_t hash);
  void note_listed(RecordId id);
  void stage_unlisting(RecordId id);
  std::vector<RecordId> free_on_trial(const std::function<bool(std::size_t)>& enough);
  void evict(std::span<const RecordId> victims);
  void read_trace(Peer& peer);
  void link_newest(RecordId id);
  void unlink(RecordId id);

  Catalog& catalog_;
  Peers& peers_;
  ExtentAllocator& arena_;
  Index index_;
  Tally listed_;
  Tally evictable_;
  Tally retired_;
  std::uint64_t still_held_bytes_ = 0;
  std::vector<RecordId> retired_ids_;
  RecordId oldest_ = 0;
  RecordId newest_ = 0;

  // Kept between calls so that a seal allocates nothing.
  std::vector<Extent> runs_;
  std::vector<std::uint32_t> hashes_;
  std::vector<RecordId> sealed_;
};

}  // namespace tstore::server
