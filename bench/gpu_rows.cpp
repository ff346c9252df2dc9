// Copies to and from a GPU, beside the link's limit and the methods that the store replaces.

#include "bench/gpu_copies.hpp"
#include "bench/rows/rows.hpp"
#include "protocol/geometry.hpp"

namespace tstore::bench {
namespace {

const std::string link_limit = "pinned memory";
const std::string pageable = "pageable";

// Float32 tensors with these numbers of elements, each cut to 1/`divisor`.
TensorSizes checkpoint(TensorSizes elements, std::uint64_t divisor) {
  for (std::uint64_t& size : elements) {
    size = protocol::round_up((size * sizeof(float) + divisor - 1) / divisor,
                              protocol::wide_alignment);
  }
  return elements;
}

TensorSizes gpt2_elements() {
  constexpr std::uint64_t width = 768;
  TensorSizes sizes{50257 * width, 1024 * width, width, width};
  for (int layer = 0; layer < 12; ++layer) {
    sizes.insert(sizes.end(), 4, width);  // two layer norms
    for (const std::uint64_t outputs : {3 * width, width, 4 * width}) {
      sizes.insert(sizes.end(), {width * outputs, outputs});
    }
    sizes.insert(sizes.end(), {4 * width * width, width});
  }
  return sizes;
}

TensorSizes resnet50_elements() {
  TensorSizes sizes;
  const auto convolution = [&](std::uint64_t inputs, std::uint64_t outputs, std::uint64_t side) {
    // Its batch norm has four vectors and a counter.
    sizes.insert(sizes.end(),
                 {inputs * outputs * side * side, outputs, outputs, outputs, outputs, 2});
  };
  convolution(3, 64, 7);
  std::uint64_t inputs = 64;
  std::uint64_t width = 64;
  for (const int blocks : {3, 4, 6, 3}) {
    convolution(inputs, 4 * width, 1);  // the shortcut
    for (int block = 0; block < blocks; ++block) {
      convolution(inputs, width, 1);
      convolution(width, width, 3);
      convolution(width, 4 * width, 1);
      inputs = 4 * width;
    }
    width *= 2;
  }
  sizes.insert(sizes.end(), {inputs * 1000, 1000});
  return sizes;
}

Row gpu_row(std::string name, std::string description, GpuWork work, const TensorSizes& sizes,
            Target target) {
  const auto by = [&](GpuMethod method) {
    return [=](Trial& trial) { time_gpu_copies(trial, method, work, sizes); };
  };
  const std::uint64_t bytes = total_of(sizes);
  const std::string each = sizes.size() > 1 ? "a copy for each tensor" : "";
  return {
      .name = "gpu/" + std::move(name),
      .description = std::move(description),
      .payload_bytes = bytes,
      .moved_bytes = bytes,
      .memory_bytes = 7 * bytes,
      .every_placement = false,
      .contenders = {{"tstore", Role::ours, by(GpuMethod::ours)},
                     {link_limit, Role::floor, by(GpuMethod::pinned), "one copy: the link's limit"},
                     {pageable, Role::peer, by(GpuMethod::pageable), each},
                     {"register per copy", Role::peer, by(GpuMethod::register_per_copy), each}},
      .targets = {std::move(target)}};
}

void add_warm_rows(std::vector<Row>& rows, const std::string& what, const TensorSizes& sizes) {
  const Target target = total_of(sizes) < mib ? within_microseconds(2, link_limit)
                                              : Target{"at least 95% of the speed of " + link_limit,
                                                       link_limit, 1 / 0.95};
  rows.push_back(gpu_row("upload/" + what + "/warm", "copy an object to the GPU and wait",
                         GpuWork::upload, sizes, target));
  rows.push_back(gpu_row("download/" + what + "/warm", "put from the GPU and wait for the seal",
                         GpuWork::download, sizes, target));
}

}  // namespace

void add_gpu_rows(std::vector<Row>& rows, bool quick) {
  for (const std::uint64_t bytes : {4 * kib, mib, 16 * mib, gib}) {
    if (!quick || bytes <= mib) add_warm_rows(rows, size_name(bytes), {bytes});
  }

  const std::uint64_t divisor = quick ? 64 : 1;
  const std::string shaped = quick ? "-shaped-64th" : "-shaped";
  add_warm_rows(rows, "gpt2" + shaped, checkpoint(gpt2_elements(), divisor));
  add_warm_rows(rows, "resnet50" + shaped, checkpoint(resnet50_elements(), divisor));

  const std::uint64_t large = quick ? 18 * mib : gib;
  rows.push_back(gpu_row("upload/" + size_name(large) + "/new-process",
                         "the first copy of a process whose context is ready",
                         GpuWork::first_upload, {large}, faster(4, pageable)));
  rows.back().warm_ups = 0;
}

}  // namespace tstore::bench
