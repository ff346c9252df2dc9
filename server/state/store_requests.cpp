// How a Store handles each request.

#include <cstring>

#include "server/state/store.hpp"

namespace tstore::server {

using protocol::fail;

constexpr std::uint64_t large_message_bytes = std::uint64_t{1} << 20;

bool Store::serve(Peer& peer) {
  protocol::ConnectionBlock& block = peer.block;
  if (block.released.load(std::memory_order_relaxed) != 0) {
    block.released.exchange(0);
    space_changed();
  }
  const std::uint32_t number = next_number(peer);
  const protocol::RingEntry& entry = block.ring[number % protocol::ring_entries];
  if (entry.number.load(std::memory_order_acquire) != number) return true;

  const Ticket ticket{peer.id, number, entry.call.load(std::memory_order_relaxed)};
  if (ticket.call >= block.calls.size()) return false;
  std::span<const std::byte> room = entry.body;
  std::uint64_t bytes = entry.bytes.load(std::memory_order_relaxed);
  if (bytes == protocol::RingEntry::in_parcel) {
    room = block.parcel;
    bytes = block.parcel_bytes.load(std::memory_order_relaxed);
  }

  try {
    run(peer, ticket, copy_message(room, bytes));
  } catch (const Error& error) {
    peers_.answer_error(peer, ticket, error);
  }
  if (bytes > large_message_bytes) message_ = std::vector<std::uint64_t>();
  block.consumed.store(number, std::memory_order_release);
  return true;
}

std::span<const std::byte> Store::copy_message(std::span<const std::byte> room,
                                               std::uint64_t bytes) {
  if (bytes > room.size()) fail(Errc::invalid, "a request is larger than its buffer");
  if (bytes > large_message_bytes) {
    // This copy, and records that take up to four times as much as their seals.
    if (const std::string why = host_.shortage(5 * bytes); !why.empty()) {
      fail(Errc::full, "no memory for {} of keys and manifests: {}", protocol::format_bytes(bytes),
           why);
    }
  }
  try {
    if (message_.size() <= bytes / sizeof(Word)) message_.resize(bytes / sizeof(Word) + 1);
  } catch (const std::bad_alloc&) {
    fail(Errc::full, "the daemon cannot allocate {}", protocol::format_bytes(bytes));
  }
  std::memcpy(message_.data(), room.data(), bytes);
  return std::as_bytes(std::span(message_)).first(bytes);
}

void Store::run(Peer& peer, Ticket ticket, std::span<const std::byte> message) {
  for (int round = 0;; ++round) {
    try {
      return dispatch(peer, ticket, MessageReader(message));
    } catch (const CatalogFull&) {
      const std::uint64_t retired = objects_.retired().count;
      objects_.reclaim();
      space_changed();
      // Bounded, so that a request which can never fit does not empty a cache.
      if (round == 64 || (objects_.retired().count == retired && !objects_.evict_oldest(1024)))
        throw;
    }
  }
}

void Store::dispatch(Peer& peer, Ticket ticket, MessageReader reader) {
  switch (reader.next_op()) {
    case wire::Op::Seal:
      return seal(peer, ticket, reader);
    case wire::Op::Create:
      return create(peer, ticket, reader);
    case wire::Op::Abort:
      return abort(peer, ticket, reader);
    case wire::Op::Get:
      return get(peer, ticket, reader);
    case wire::Op::Remove:
      return remove(peer, ticket, reader);
    case wire::Op::Stats:
    case wire::Op::Cancel:
      return query(peer, ticket, reader);
    case wire::Op::None:
      break;
  }
  fail(Errc::invalid, "{} is not a kind of request", static_cast<unsigned>(reader.next_op()));
}

void Store::create(Peer& peer, Ticket ticket, MessageReader& reader) {
  const auto request = reader.head<wire::Create>();
  reader.finish();
  const std::uint64_t bytes = request.bytes();
  if (bytes == 0) fail(Errc::invalid, "an empty payload needs no extent");
  if (bytes > space_.capacity()) throw space_.full(bytes);

  const std::optional<Extent> extent = space_.reserve(peer, bytes);
  // Making room may have freed more than this request takes. A waiter is also tried again once
  // space_wanted is visible, in case a release did not see it.
  space_changed();
  if (!extent && request.timeout_ns() == 0) throw space_.full(bytes);
  try {
    if (extent && space_.chunks().back(*extent)) {
      return peers_.answer(peer, space_.stage_grant(peer, ticket, *extent, bytes));
    }
    const RecordId waiter = waiters_.stage_new(
        {.ticket = ticket, .deadline = deadline_after(request.timeout_ns()), .bytes = bytes});
    if (extent) reservations_.emplace(waiter, *extent);
    peers_.defer(peer, ticket);
  } catch (const Error&) {
    if (extent) arena_.release(*extent);
    throw;
  }
}

void Store::seal(Peer& peer, Ticket ticket, MessageReader& reader) {
  seals_.clear();
  while (!reader.at_end()) {
    if (seals_.size() == limits::objects_per_batch) {
      fail(Errc::invalid, "a batch holds at most {} objects", limits::objects_per_batch);
    }
    reader.seal(seals_.emplace_back());
  }
  const std::span<const RecordId> sealed = objects_.stage_seals(peer, seals_);
  peers_.answer(peer, {ticket, wire::Reply(0, 0, catalog_.next_commit())});

  if (waiters_.any_get()) {
    for (const RecordId id : sealed) finish_gets(id);
  }
  if (objects_.evictable().count != 0 && catalog_.header().space_wanted != 0) space_changed();
}

void Store::abort(Peer& peer, Ticket ticket, MessageReader& reader) {
  const auto request = reader.head<wire::Abort>();
  reader.finish();
  if ((request.begin() | request.end()) % protocol::granule != 0) {
    fail(Errc::invalid, "an extent to abort is misaligned");
  }
  space_.stage_abort(peer, {{request.begin(), request.end()}});
  peers_.answer(peer, {ticket});
  space_changed();
}

void Store::get(Peer& peer, Ticket ticket, MessageReader& reader) {
  const auto request = reader.head<wire::Get>();
  const std::string_view key = reader.key(request.key_bytes());
  reader.finish();
  if (request.slot() >= limits::references_per_client) {
    fail(Errc::invalid, "there is no reference slot {}", request.slot());
  }
  if (const RecordId id = objects_.find(key); id != 0) {
    return hand_over(peer, ticket, request.slot(), id);
  }
  if (request.timeout_ns() == 0) return peers_.answer(peer, {ticket});
  waiters_.stage_new({.ticket = ticket,
                      .deadline = deadline_after(request.timeout_ns()),
                      .key = key,
                      .hash = objects_.hash(key),
                      .slot = request.slot()});
  peers_.defer(peer, ticket);
}

void Store::remove(Peer& peer, Ticket ticket, MessageReader& reader) {
  const std::string_view key = reader.key(reader.head<wire::Remove>().key_bytes());
  reader.finish();
  const RecordId id = objects_.find(key);
  if (id != 0) {
    objects_.stage_retirement(id);
    space_changed();
  }
  peers_.answer(peer, {ticket, wire::Reply(0, 0, id != 0 ? 1 : 0)});
}

void Store::query(Peer& peer, Ticket ticket, MessageReader& reader) {
  const auto request = reader.head<wire::Query>();
  reader.finish();
  if (request.op() == wire::Op::Stats) {
    const wire::Counts result = counts();
    return peers_.answer_detail(peer, ticket, 0,
                                {reinterpret_cast<const char*>(&result), sizeof result});
  }
  if (const RecordId waiter = waiters_.of_call(peer.id, request.call()); waiter != 0) {
    fail_waiter(waiter, Error(Errc::closed, "the client was closed while this call waited"));
  }
  peers_.answer(peer, {ticket});
}

void Store::hand_over(Peer& peer, Ticket ticket, std::uint32_t slot, RecordId object) {
  peers_.answer(peer, {ticket, wire::Reply(0, 0, object), object, slot});
  objects_.touch(object);
}

Clock::time_point Store::deadline_after(std::uint64_t timeout_ns) {
  const Clock::time_point now = host_.now();
  const auto longest = static_cast<std::uint64_t>((Clock::time_point::max() - now).count());
  return now + Clock::duration(std::min(timeout_ns, longest));
}

}  // namespace tstore::server
