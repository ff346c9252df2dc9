// The tensors that the demo shares.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tstore/client.hpp"

namespace tstore::demo {

// Knows each tensor's bytes without the store, so that a reader can check what the store gives it.
class Model {
 public:
  virtual ~Model() = default;

  const std::vector<TensorSpec>& tensors() const noexcept { return tensors_; }
  std::uint64_t bytes() const;

  // Does the work that is not the store's, and returns the put, which is then timed alone.
  virtual std::function<void()> prepare_put(const Client& client, std::string key) const = 0;

  // Throws, naming the tensor, unless `object` holds exactly these tensors.
  void verify(const Object& object) const;

 protected:
  virtual std::vector<std::byte> expected_bytes(std::size_t index) const = 0;

  std::vector<TensorSpec> tensors_;
};

std::unique_ptr<Model> sample_model();
std::unique_ptr<Model> checkpoint_model(const std::filesystem::path& path);

// Fills whole 8-byte words with a sequence that differs with the seed.
void fill_noise(std::span<std::byte> bytes, std::uint64_t seed);

// Throws "<what> is not what was put" if they differ.
void require_equal(std::span<const std::byte> actual, std::span<const std::byte> expected,
                   std::string_view what);

}  // namespace tstore::demo
