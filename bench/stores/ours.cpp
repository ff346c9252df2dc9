#include "bench/stores/server.hpp"
#include "bench/stores/store.hpp"
#include "tstore/client.hpp"

namespace tstore::bench {
namespace {

TensorView view_of(Bytes payload) { return {payload.data(), DType::u8, {payload.size()}}; }

class OurConnection final : public Connection {
 public:
  explicit OurConnection(const std::string& socket) : client_(tstore::connect(socket)) {}

  void put(const Key& key, Bytes payload) override { client_.put(key.text, view_of(payload)); }

  void put_many(std::span<const Key> keys, std::span<const Bytes> payloads) override {
    items_.clear();
    for (std::size_t at = 0; at < keys.size(); ++at) {
      items_.emplace_back(keys[at].text, view_of(payloads[at]));
    }
    client_.put_many(items_);
  }

  Bytes get(const Key& key) override {
    held_ = client_.get(key.text);
    return held_.tensor().bytes();
  }

  void release() override { held_.release(); }

  std::uint64_t get_each(std::span<const Key> keys) override {
    std::uint64_t bytes = 0;
    for (const Key& key : keys) bytes += client_.get(key.text).payload().size();
    return bytes;
  }

  void remove(std::span<const Key> keys) override {
    for (const Key& key : keys) require(client_.remove(key.text), "a key to remove was missing");
  }

  void sync() override { client_.stats(); }

 private:
  Client client_;
  Object held_;
  std::vector<PutItem> items_;
};

class OurStore final : public Store {
 public:
  OurStore(const Trial& trial, const Sizing& sizing)
      : daemon_(start_daemon(trial, sizing.capacity)) {}

  std::unique_ptr<Connection> connect() override {
    return std::make_unique<OurConnection>(daemon_.socket());
  }

  std::uint64_t footprint() const override { return daemon_.footprint(); }

 private:
  Server daemon_;
};

}  // namespace

StoreKind our_store() {
  return {"tstore", Role::ours, [](const Trial& trial, const Sizing& sizing) {
            return std::make_unique<OurStore>(trial, sizing);
          }};
}

}  // namespace tstore::bench
