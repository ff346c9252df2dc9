// How a Store starts, and its connections.

#include "server/state/store.hpp"

#include <unistd.h>

namespace tstore::server {

Store::Store(Host& host, std::span<std::byte> catalog, const Options& options)
    : host_(host),
      keep_free_(options.keep_free),
      catalog_(host, catalog, options.probe),
      arena_({0, protocol::round_up(catalog_.header().capacity_bytes, protocol::granule)}),
      peers_(host, catalog_),
      objects_(catalog_, peers_, arena_),
      space_(host, catalog_, peers_, arena_, objects_),
      waiters_(catalog_) {
  recover(options);
  space_.chunks().back({0, protocol::granule});
}

void Store::recover(const Options& options) {
  const Answer owed = catalog_.replay();
  catalog_.header().space_wanted = 0;

  const auto occupy = [&](Extent extent) {
    arena_.reserve(extent);
    space_.chunks().assume_backed(extent);
  };
  std::vector<RecordId> objects;
  std::vector<RecordId> grants;
  catalog_.load([&](RecordId id, Kind kind) {
    if (kind == object_kind) objects.push_back(id);
    if (kind == grant_kind) grants.push_back(id);
    if (kind == connection_kind) peers_.load(id, options.block_of(id));
    if (kind == waiter_kind) waiters_.load(id);
  });
  for (const RecordId id : objects) occupy(objects_[id].extent());
  for (const RecordId id : grants) {
    const auto& grant = catalog_.record<GrantRecord>(id);
    peers_[grant.connection].grants.load(id);
    occupy({grant.begin, grant.end});
  }
  // A chunk that is taken for absent may be emptied when a commit fails.
  for (const Peer& peer : peers_) {
    for (std::uint64_t at = 0; at < space_.capacity(); at += protocol::chunk_bytes) {
      if (peer.has_marked(at / protocol::chunk_bytes)) space_.chunks().assume_backed({at, at + 1});
    }
  }
  objects_.load(std::move(objects));

  peers_.redeliver(owed);
  catalog_.finish();
  for (Peer& peer : peers_) {
    if ((peer.block.lease & protocol::lease_closed) != 0) space_.recall_lease(peer);
  }
  // A seal and the answers to those who waited for it are separate commits.
  std::vector<RecordId> arrived;
  for (const RecordId id : waiters_.all()) {
    if (waiters_[id].key_bytes != 0) arrived.push_back(objects_.find(waiters_[id].key()));
  }
  for (const RecordId object : arrived) {
    if (object != 0) finish_gets(object);
  }
}

void Store::silence(Peer& peer) {
  for (const RecordId id : waiters_.of_connection(peer.id)) {
    fail_waiter(id, Error(Errc::unavailable, "the daemon no longer serves this client"));
  }
}

void Store::close(Peer& peer) {
  silence(peer);
  space_.release_grants(peer);
  peers_.close(peer);
  space_changed();
}

wire::Counts Store::counts() {
  space_.gather();
  space_changed();
  const std::uint64_t drafts = space_.draft_bytes();
  const Objects::Tally retired = objects_.retired();
  return {space_.capacity(),
          objects_.listed().bytes + retired.bytes + drafts,
          std::min(arena_.largest(), space_.capacity()),
          space_.chunks().backed_bytes(),
          catalog_.used_bytes(),
          objects_.listed().count,
          objects_.evictable().bytes,
          drafts,
          retired.count,
          retired.bytes,
          peers_.size(),
          waiters_.size(),
          static_cast<std::uint64_t>(getpid())};
}

}  // namespace tstore::server
