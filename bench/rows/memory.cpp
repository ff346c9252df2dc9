// What a store of many small objects costs in memory.

#include "bench/floors/floors.hpp"
#include "bench/rows/rows.hpp"
#include "bench/rows/workload.hpp"

namespace tstore::bench {
namespace {

constexpr std::uint64_t object_bytes = 64;
// Roomy, so that whatever a store commits ahead of demand is counted too.
constexpr std::uint64_t capacity = gib;
constexpr std::size_t peer_verify_stride = 100;

// Nothing is subtracted for the empty store.
void weigh(Trial& trial, const StoreKind& kind, std::size_t objects) {
  const std::vector<Key> keys = make_keys(objects);
  while (trial.next_round()) {
    const std::unique_ptr<Store> store = open_store(
        trial, kind, {.object_bytes = object_bytes, .objects = objects, .capacity = capacity});
    in_fresh_process([&] {
      const std::unique_ptr<Connection> writer = store->connect();
      put_all(trial, *writer, keys);
      verify_elsewhere(trial, *store, keys, kind.role == Role::peer ? peer_verify_stride : 1);
      trial.record(static_cast<double>(store->footprint()) / static_cast<double>(objects));
    });
  }
}

}  // namespace

void add_memory_rows(std::vector<Row>& rows, bool quick) {
  const std::size_t objects = quick ? 50'000 : 1'000'000;
  rows.push_back(
      {.name = "memory/" + size_name(object_bytes) + '/' + std::to_string(objects) + "-objects",
       .description = "all of the server's memory, divided by the objects",
       .unit = Unit::bytes,
       .payload_bytes = object_bytes,
       .memory_bytes = capacity,
       .warm_ups = 0,
       .rounds = 1,
       .every_placement = false,
       .contenders = contenders_for(
           Timed::other, {look_up_floor()},
           [objects](Trial& trial, const StoreKind& kind) { weigh(trial, kind, objects); }),
       .targets = {at_most_bytes(300)}});
}

}  // namespace tstore::bench
