// Client::put and put_many: lay out, allocate, copy, seal.

#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>

#include "client/copy.hpp"
#include "client/gate.hpp"
#include "client/layout.hpp"
#include "client/source.hpp"
#include "protocol/key.hpp"

namespace tstore {
namespace {

using detail::Connection;
using detail::CopyRun;
using protocol::SealRequest;

std::byte* payload_of(const Connection& connection, const SealRequest& seal) {
  return connection.writable(protocol::payload_offset(seal.begin, seal.bytes));
}

bool views_same_bytes(const TensorView& a, const TensorView& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.byte_strides == b.byte_strides;
}

// The objects of one request. Their extent is given back unless they are sealed.
class Batch {
 public:
  Batch(Connection& connection, std::size_t objects, const PutOptions& options)
      : connection_(connection), options_(options) {
    seals_.reserve(objects);
    sources_.reserve(objects);
  }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() { connection_.abandon(extent_); }

  void add(std::string_view key, const TensorView& tensor) {
    SealRequest& seal = start(key);
    const std::uint64_t bytes = detail::stored_bytes(tensor);
    sources_.push_back({&tensor, &seal, 0, bytes});
    if (options_.metadata.empty()) {
      return detail::describe_lone(seal, tensor.dtype, tensor.shape, bytes);
    }
    detail::Layout& layout = layouts_.emplace_back(1);
    layout.add({}, tensor.dtype, tensor.shape, bytes);
    layout.finish();
    layout.describe(seal, options_.metadata);
  }

  void add(std::string_view key, std::span<const NamedTensor> bundle) {
    SealRequest& seal = start(key);
    detail::Layout& layout = layouts_.emplace_back(bundle.size());
    boost::unordered_flat_map<std::pair<const void*, std::uint64_t>, std::size_t> first_at;
    for (std::size_t index = 0; index < bundle.size(); ++index) {
      const TensorView& view = bundle[index].view;
      std::uint64_t bytes = 0;
      try {
        bytes = detail::stored_bytes(view);
      } catch (const Error& error) {
        protocol::fail(error.code(), "tensor {}: {}", protocol::quote(bundle[index].name),
                       error.what());
      }
      const std::size_t first = first_at.try_emplace({view.data, bytes}, index).first->second;
      const TensorView& other = bundle[first].view;
      const bool tied = first != index && (views_same_bytes(view, other) ||
                                           (detail::is_flat(view) && detail::is_flat(other)));
      layout.add(bundle[index].name, view.dtype, view.shape, bytes,
                 tied ? std::optional(first) : std::nullopt);
      if (!tied) sources_.push_back({&view, &seal, layout.table()[index].offset, bytes});
    }
    layout.finish();
    layout.describe(seal, options_.metadata);
  }

  Version publish() {
    extent_ = connection_.allocate(seals_, options_.timeout);

    std::vector<CopyRun> runs;
    runs.reserve(sources_.size());
    for (const Source& source : sources_) {
      std::byte* const to = payload_of(connection_, *source.seal) + source.offset;
      if (detail::is_flat(*source.view)) {
        runs.push_back({to, static_cast<const std::byte*>(source.view->data), source.bytes});
      } else {
        detail::write_tensor(to, *source.view, source.bytes);
      }
    }
    detail::copy_runs(runs);

    const Version version = connection_.requests().call(protocol::SealBatch{seals_}, {}, [&] {
      connection_.prefetch_lease(extent_.size(), seals_.size());
    });
    extent_ = {};
    return version;
  }

 private:
  struct Source {
    const TensorView* view;
    const SealRequest* seal;
    std::uint64_t offset;
    std::uint64_t bytes;
  };

  SealRequest& start(std::string_view key) {
    protocol::check_key(key);
    return seals_.emplace_back(SealRequest{.key = key, .evictable = options_.evictable});
  }

  Connection& connection_;
  const PutOptions& options_;
  std::vector<SealRequest> seals_;  // never reallocated
  std::deque<detail::Layout> layouts_;
  std::vector<Source> sources_;
  protocol::Extent extent_;
};

template <class Value>
Version put_one(Connection& connection, std::string_view key, const Value& value,
                const PutOptions& options) {
  Batch batch(connection, 1, options);
  batch.add(key, value);
  return batch.publish();
}

}  // namespace

Version Client::put(std::string_view key, const TensorView& tensor,
                    const PutOptions& options) const {
  const detail::Pass pass(gate_.get());
  Connection& connection = pass.connection();
  if (!options.metadata.empty()) return put_one(connection, key, tensor, options);

  // The commonest call needs none of a batch's heap.
  protocol::check_key(key);
  SealRequest seal{.key = key, .evictable = options.evictable};
  detail::describe_lone(seal, tensor.dtype, tensor.shape, detail::stored_bytes(tensor));
  const protocol::Extent extent = connection.allocate({&seal, 1}, options.timeout);
  try {
    detail::write_tensor(payload_of(connection, seal), tensor, seal.bytes);
    return connection.requests().call(seal, {}, [&] { connection.prefetch_lease(seal.bytes, 1); });
  } catch (...) {
    connection.abandon(extent);
    throw;
  }
}

Version Client::put(std::string_view key, std::span<const NamedTensor> bundle,
                    const PutOptions& options) const {
  return put_one(detail::Pass(gate_.get()).connection(), key, bundle, options);
}

Version Client::put_many(std::span<const PutItem> items, const PutOptions& options) const {
  const detail::Pass pass(gate_.get());
  if (items.empty() || items.size() > limits::objects_per_batch) {
    protocol::fail(Errc::invalid, "a batch holds 1 to {} objects, not {}",
                   limits::objects_per_batch, items.size());
  }
  Batch batch(pass.connection(), items.size(), options);
  for (const PutItem& item : items) {
    if (item.bundle) {
      batch.add(item.key, *item.bundle);
    } else {
      batch.add(item.key, item.tensor);
    }
  }
  return batch.publish();
}

}  // namespace tstore
