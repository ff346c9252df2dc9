// The user's checkpoint. Its bytes are read again, one plain tensor at a time, as a check on the
// loader's parallel reads and conversions.

#include <algorithm>
#include <utility>

#include "examples/demo/model.hpp"
#include "formats/checkpoint.hpp"
#include "formats/formats.hpp"

namespace tstore::demo {
namespace {

std::vector<std::byte> to_c_order(const std::vector<std::byte>& source,
                                  const formats::FileTensor& tensor) {
  std::vector<std::byte> result(source.size());
  const std::size_t width = bit_width(tensor.dtype) / 8;
  for (std::size_t from = 0; from < source.size() / width; ++from) {
    std::size_t rest = from;
    std::size_t to = 0;
    for (const std::size_t extent : tensor.shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    std::copy_n(&source[from * width], width, &result[to * width]);
  }
  return result;
}

class CheckpointModel final : public Model {
 public:
  explicit CheckpointModel(const std::filesystem::path& path)
      : path_(path), files_(formats::open_checkpoint(path)) {
    for (const formats::Contents& contents : files_) {
      for (const formats::FileTensor& tensor : contents.tensors) {
        tensors_.push_back({tensor.name, tensor.dtype, tensor.shape});
        places_.emplace_back(&contents.file, &tensor);
      }
    }
  }

  std::function<void()> prepare_put(const Client& client, std::string key) const override {
    return [this, &client, key = std::move(key)] { formats::load(client, key, path_); };
  }

 private:
  std::vector<std::byte> expected_bytes(std::size_t index) const override {
    const auto [file, tensor] = places_[index];
    std::vector<std::byte> bytes(tensor->range.size());
    if (bytes.empty()) return bytes;
    const iovec whole{bytes.data(), bytes.size()};
    file->read(tensor->range.begin, {&whole, 1});
    if (const std::size_t width = tensor->swapped_bytes; width != 0) {
      for (std::size_t at = 0; at < bytes.size(); at += width) {
        std::reverse(&bytes[at], &bytes[at] + width);
      }
    }
    if (tensor->fortran_order) return to_c_order(bytes, *tensor);
    return bytes;
  }

  std::filesystem::path path_;
  std::vector<formats::Contents> files_;
  std::vector<std::pair<const formats::InputFile*, const formats::FileTensor*>> places_;
};

}  // namespace

std::unique_ptr<Model> checkpoint_model(const std::filesystem::path& path) {
  return std::make_unique<CheckpointModel>(path);
}

}  // namespace tstore::demo
