// The daemon's state machine. It reads requests from connection blocks, changes the catalog and
// writes replies, on one thread and with no I/O of its own.
//
// Invariants:
// 1. Each request ends in one commit that marks it consumed, with its reply or its waiter.
// 2. A request that throws has staged nothing.
// 3. Everything outside the catalog is rebuilt from it by the constructor.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "server/state/command.hpp"
#include "server/state/space.hpp"
#include "server/state/waiters.hpp"

namespace tstore::server {

class Store {
 public:
  struct Options {
    Clock::duration keep_free = std::chrono::seconds(10);
    // The block of a connection that is already in the catalog.
    std::function<protocol::ConnectionBlock&(RecordId)> block_of;
    Journal::Probe probe;
  };

  // `catalog` was made by Catalog::format, or left by a Store that stopped at any point.
  Store(Host& host, std::span<std::byte> catalog, const Options& options);

  // Throws CatalogFull.
  Peer& open(protocol::ConnectionBlock& block, std::string_view name) {
    return peers_.open(block, name);
  }
  Peer& peer(RecordId id) { return peers_[id]; }
  // For a client that is no longer served: ends its waits, and leaves it its memory.
  void silence(Peer& peer);
  // Drops its references, drafts, lease and waits.
  void close(Peer& peer);

  // For a child that could not be adopted. May be called from Host::adopt_children.
  void note_unseen_holders(int change) {
    peers_.note_unseen_holders(change);
    space_changed();
  }

  static bool has_work(const Peer& peer) {
    const std::uint32_t number = next_number(peer);
    const protocol::RingEntry& entry = peer.block.ring[number % protocol::ring_entries];
    return entry.number.load(std::memory_order_acquire) == number ||
           peer.block.released.load(std::memory_order_relaxed) != 0;
  }
  // Handles the peer's next request, if there is one. False if the request cannot even be refused,
  // and the peer must be expelled.
  bool serve(Peer& peer);

  // Does the work that is due: deadlines, reclaiming, waiting creates and giving memory back.
  void tick();
  Clock::time_point next_tick() const;

  // The host's answers. An empty `error` is success.
  void committed(Region region, std::span<const Extent> chunks, const std::string& error);
  void given_back(Extent chunk);

  void wake_waiters();
  wire::Counts counts();

 private:
  static std::uint32_t next_number(const Peer& peer) {
    return static_cast<std::uint32_t>(peer.record.consumed.load(std::memory_order_relaxed) + 1);
  }

  void recover(const Options& options);

  std::span<const std::byte> copy_message(std::span<const std::byte> room, std::uint64_t bytes);
  void run(Peer& peer, Ticket ticket, std::span<const std::byte> message);
  void dispatch(Peer& peer, Ticket ticket, MessageReader reader);
  void create(Peer& peer, Ticket ticket, MessageReader& reader);
  void seal(Peer& peer, Ticket ticket, MessageReader& reader);
  void abort(Peer& peer, Ticket ticket, MessageReader& reader);
  void get(Peer& peer, Ticket ticket, MessageReader& reader);
  void remove(Peer& peer, Ticket ticket, MessageReader& reader);
  void query(Peer& peer, Ticket ticket, MessageReader& reader);
  void hand_over(Peer& peer, Ticket ticket, std::uint32_t slot, RecordId object);
  Clock::time_point deadline_after(std::uint64_t timeout_ns);

  void finish_gets(RecordId object);
  bool retry_create(RecordId waiter);
  void grant_when_backed(RecordId waiter);
  void expire(RecordId waiter);
  void fail_waiter(RecordId waiter, const Error& error);
  void space_changed() { untidy_ = true; }

  Host& host_;
  Clock::duration keep_free_;
  Catalog catalog_;
  ExtentAllocator arena_;
  Peers peers_;
  Objects objects_;
  Space space_;
  Waiters waiters_;
  std::map<RecordId, Extent> reservations_;  // Creates that have an extent and wait for its pages

  bool untidy_ = true;
  Clock::time_point tidy_after_;
  Clock::time_point sweep_at_ = Clock::time_point::max();

  std::vector<std::uint64_t> message_;
  std::vector<protocol::SealRequest> seals_;
};

}  // namespace tstore::server
