#include "server/state/objects.hpp"

#include <algorithm>
#include <cstring>

#include "protocol/key.hpp"

namespace tstore::server {
namespace {

// Sorts extents, and joins those that touch. False if two overlap.
bool coalesce(std::vector<Extent>& extents) {
  if (extents.size() < 2) return true;
  std::ranges::sort(extents, {}, &Extent::begin);
  auto last = extents.begin();
  for (auto next = last + 1; next != extents.end(); ++next) {
    if (next->begin < last->end) return false;
    if (next->begin == last->end) {
      last->end = next->end;
    } else {
      *++last = *next;
    }
  }
  extents.erase(last + 1, extents.end());
  return true;
}

// Most extents continue the one before, and joining those early leaves little to sort.
void append(std::vector<Extent>& extents, Extent extent) {
  if (extent.empty()) return;
  if (!extents.empty() && extents.back().end == extent.begin) {
    extents.back().end = extent.end;
  } else {
    extents.push_back(extent);
  }
}

}  // namespace

void Objects::load(std::vector<RecordId> objects) {
  index_.load();
  std::ranges::sort(objects, {}, [this](RecordId id) { return (*this)[id].begin; });
  for (const RecordId id : objects) {
    ObjectRecord& record = (*this)[id];
    record.marked = false;
    if (record.end == 0) {
      note_listed(id);
    } else {
      retired_.add(record);
      retired_ids_.push_back(id);
    }
  }
}

std::span<const RecordId> Objects::stage_seals(Peer& peer,
                                               std::span<const protocol::SealRequest> seals) {
  hashes_.clear();
  for (const protocol::SealRequest& seal : seals) {
    index_.prefetch(hashes_.emplace_back(hash(seal.key)));
  }
  find_runs(peer, seals);

  sealed_.clear();
  try {
    for (const protocol::SealRequest& seal : seals) {
      const RecordId id = write_record(seal, hashes_[sealed_.size()]);
      try {
        if (const RecordId holder = index_.claim(id); holder != 0) {
          if ((*this)[holder].kind == object_kind) protocol::fail_exists(seal.key);
          protocol::fail(Errc::invalid, "key {} is in the batch twice", protocol::quote(seal.key));
        }
      } catch (const Error&) {
        catalog_.release(id);
        throw;
      }
      sealed_.push_back(id);
    }
    peer.grants.stage_cut(runs_);
  } catch (const Error&) {
    for (const RecordId id : sealed_) {
      index_.abandon_claim(id);
      catalog_.release(id);
    }
    throw;
  }

  // What this client read before it wrote these is older than they are.
  if (seals.front().evictable) read_trace(peer);
  const std::uint64_t version = catalog_.next_commit();
  for (const RecordId id : sealed_) {
    (*this)[id].begin = version;
    catalog_.stage((*this)[id].kind, object_kind);
    index_.stage_listing(id);
    note_listed(id);
  }
  return sealed_;
}

void Objects::find_runs(Peer& peer, std::span<const protocol::SealRequest> seals) {
  runs_.clear();
  for (const protocol::SealRequest& seal : seals) append(runs_, seal.extent());
  if (!coalesce(runs_)) protocol::fail(Errc::invalid, "two objects of a batch overlap");
  for (Extent& run : runs_) run = peer.grants.owned({run});
}

RecordId Objects::write_record(const protocol::SealRequest& seal, std::uint32_t hash) {
  const std::size_t description_bytes = seal.description.size();
  const RecordId id = catalog_.allocate(sizeof(ObjectRecord) + description_bytes + seal.key.size(),
                                        Catalog::Purpose::object);
  ObjectRecord& record = (*this)[id];
  record.end.store(0, std::memory_order_relaxed);
  record.offset = protocol::payload_offset(seal.begin, seal.bytes);
  record.bytes = seal.bytes;
  record.description_bytes = description_bytes;
  record.hash = hash;
  record.key_bytes = seal.key.size();
  record.dtype = static_cast<std::uint8_t>(seal.dtype);
  record.lead = record.offset - seal.begin;
  record.has_manifest = seal.has_manifest;
  record.evictable = seal.evictable;
  record.marked.store(false, std::memory_order_relaxed);
  auto* const tail = reinterpret_cast<std::byte*>(&record + 1);
  std::memcpy(tail, seal.description.data(), description_bytes);
  std::memcpy(tail + description_bytes, seal.key.data(), seal.key.size());
  return id;
}

void Objects::note_listed(RecordId id) {
  const ObjectRecord& record = (*this)[id];
  listed_.add(record);
  if (!record.evictable) return;
  evictable_.add(record);
  link_newest(id);
}

void Objects::stage_unlisting(RecordId id) {
  ObjectRecord& record = (*this)[id];
  catalog_.stage(record.end, catalog_.next_commit());
  index_.stage_unlisting(id);
  listed_.remove(record);
  if (!record.evictable) return;
  evictable_.remove(record);
  unlink(id);
}

void Objects::stage_retirement(RecordId id) {
  stage_unlisting(id);
  retired_.add((*this)[id]);
  retired_ids_.push_back(id);
}

void Objects::reclaim() {
  if (retired_ids_.empty()) return;
  peers_.scan_references();
  runs_.clear();
  const std::size_t freed = std::erase_if(retired_ids_, [&](RecordId id) {
    if (peers_.is_held(id)) return false;
    retired_.remove((*this)[id]);
    append(runs_, (*this)[id].extent());
    catalog_.discard(id);
    if (catalog_.is_long()) catalog_.commit();
    return true;
  });
  still_held_bytes_ = retired_.bytes;
  if (freed == 0) return;
  catalog_.commit();
  coalesce(runs_);
  for (const Extent run : runs_) arena_.release(run);
}

}  // namespace tstore::server
