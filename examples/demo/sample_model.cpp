// Noise in the shapes of a small transformer's weights.

#include <utility>

#include "examples/demo/model.hpp"

namespace tstore::demo {
namespace {

class SampleModel final : public Model {
 public:
  SampleModel() {
    constexpr int layers = 8;
    constexpr int width = 768;
    tensors_.push_back({"embedding.weight", DType::bf16, {32000, width}});
    for (int layer = 0; layer < layers; ++layer) {
      const std::string prefix = "layers." + std::to_string(layer);
      tensors_.push_back({prefix + ".norm.weight", DType::f32, {width}});
      tensors_.push_back({prefix + ".attention.weight", DType::bf16, {4, width, width}});
      tensors_.push_back({prefix + ".up.weight", DType::bf16, {4 * width, width}});
      tensors_.push_back({prefix + ".down.weight", DType::bf16, {width, 4 * width}});
    }
  }

  std::function<void()> prepare_put(const Client& client, std::string key) const override {
    std::vector<std::vector<std::byte>> weights;
    weights.reserve(tensors_.size());
    for (std::size_t index = 0; index < tensors_.size(); ++index) {
      weights.push_back(expected_bytes(index));
    }
    return [this, &client, key = std::move(key), weights = std::move(weights)] {
      std::vector<NamedTensor> bundle;
      for (std::size_t index = 0; index < tensors_.size(); ++index) {
        const TensorSpec& spec = tensors_[index];
        bundle.push_back({spec.name, {weights[index].data(), spec.dtype, spec.shape}});
      }
      client.put(key, bundle);
    };
  }

 private:
  std::vector<std::byte> expected_bytes(std::size_t index) const override {
    std::vector<std::byte> bytes(byte_size(tensors_[index].dtype, tensors_[index].shape));
    fill_noise(bytes, index);
    return bytes;
  }
};

}  // namespace

std::unique_ptr<Model> sample_model() { return std::make_unique<SampleModel>(); }

}  // namespace tstore::demo
