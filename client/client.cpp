// The calls of Client that read, remove and ask. Those that write are in put.cpp and draft.cpp.

#include "tstore/client.hpp"

#include <algorithm>
#include <iterator>

#include "client/deadline.hpp"
#include "client/gate.hpp"
#include "protocol/key.hpp"

namespace tstore {
namespace {

using detail::Pass;

// An empty handle if the key is absent and there is no timeout.
[[gnu::flatten]] Object fetch(detail::Gate* gate, std::string_view key, Timeout timeout) {
  protocol::check_key(key);
  detail::ThreadHints& hints = detail::thread_hints();
  Pass pass(gate, hints);
  const detail::CatalogReader::Found found = pass.connection().acquire(key, timeout, hints);
  if (found.id == 0) return {};
  return std::move(pass).into_object(found);
}

}  // namespace

Client detail::Access::make_client(std::shared_ptr<Gate> gate) noexcept {
  Client client;
  client.gate_ = std::move(gate);
  return client;
}

Client& Client::operator=(Client&& other) noexcept {
  Client old(std::move(other));
  gate_.swap(old.gate_);
  return *this;
}

Client::~Client() { close(); }

void Client::close() noexcept {
  if (gate_) gate_->close();
}

Object Client::get(std::string_view key, const GetOptions& options) const {
  Object object = fetch(gate_.get(), key, options.timeout);
  if (!object) protocol::fail_not_found(key);
  return object;
}

std::optional<Object> Client::try_get(std::string_view key) const {
  Object object = fetch(gate_.get(), key, Timeout::zero());
  if (!object) return std::nullopt;
  return object;
}

std::vector<Object> Client::get_many(std::span<const std::string> keys,
                                     const GetOptions& options) const {
  const Pass pass(gate_.get());
  for (const std::string& key : keys) protocol::check_key(key);
  const detail::Deadline deadline(options.timeout);
  std::vector<Object> objects;
  objects.reserve(keys.size());
  // What is there now is taken first, so that it cannot be removed during a wait for the rest.
  for (const std::string& key : keys) objects.push_back(fetch(gate_.get(), key, Timeout::zero()));
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!objects[i]) objects[i] = get(keys[i], {.timeout = deadline.left()});
  }
  return objects;
}

bool Client::contains(std::string_view key) const {
  protocol::check_key(key);
  return Pass(gate_.get()).connection().contains(key);
}

bool Client::remove(std::string_view key) const {
  protocol::check_key(key);
  const protocol::Request<wire::Remove> request{
      {wire::Op::Remove, static_cast<std::uint32_t>(key.size())}, key};
  return Pass(gate_.get()).connection().requests().call(request) != 0;
}

ListPage Client::list_page(std::string_view prefix, std::uint64_t cursor) const {
  return Pass(gate_.get()).connection().catalog().list_page(prefix, cursor);
}

std::vector<ObjectInfo> Client::list(std::string_view prefix) const {
  std::vector<ObjectInfo> objects;
  for (std::optional<std::uint64_t> cursor = 0; cursor;) {
    ListPage page = list_page(prefix, *cursor);
    std::ranges::move(page.objects, std::back_inserter(objects));
    cursor = page.next;
  }
  std::ranges::sort(objects, {}, &ObjectInfo::key);
  return objects;
}

Stats Client::stats() const {
  wire::Counts counts;
  Pass(gate_.get())
      .connection()
      .requests()
      .call(protocol::Request<wire::Query>{{wire::Op::Stats, 0}},
            std::as_writable_bytes(std::span(&counts, 1)));
  return {.capacity_bytes = counts.capacity_bytes(),
          .used_bytes = counts.used_bytes(),
          .largest_free_bytes = counts.largest_free_bytes(),
          .committed_bytes = counts.committed_bytes(),
          .catalog_bytes = counts.catalog_bytes(),
          .objects = counts.objects(),
          .evictable_bytes = counts.evictable_bytes(),
          .draft_bytes = counts.draft_bytes(),
          .retired_objects = counts.retired_objects(),
          .retired_bytes = counts.retired_bytes(),
          .clients = counts.clients(),
          .waiters = counts.waiters(),
          .worker_pid = counts.worker_pid()};
}

}  // namespace tstore
