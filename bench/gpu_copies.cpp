#include "bench/gpu_copies.hpp"

#include "tstore/cuda.hpp"

#ifndef TSTORE_HAVE_CUDA

void tstore::bench::time_gpu_copies(Trial&, GpuMethod, GpuWork, const TensorSizes&) {
  throw Unavailable(*cuda::why_unavailable());
}

#else

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "bench/floors/bare_memory.hpp"
#include "bench/harness/shared.hpp"
#include "bench/stores/server.hpp"
#include "bench/stores/store.hpp"
#include "cuda/device.hpp"

namespace tstore::bench {
namespace {

struct Gpu {
  explicit Gpu(std::uint64_t bytes) : memory(bytes) {}

  cuda::ContextScope scope;
  cuda::OwnedStream stream;
  cuda::DeviceBuffer memory;
};

// The host's side of the copies. Only attach(), upload() and download() may call CUDA, so one
// process can fill it and a child of that process can copy from it.
class Host {
 public:
  virtual ~Host() = default;

  virtual void fill(Bytes payload) = 0;
  // Gets this process ready to copy, as far as the method allows that to go untimed.
  virtual void attach(const Gpu& gpu) = 0;
  // Both return when the bytes have landed.
  virtual void upload(const Gpu& gpu) = 0;
  virtual void download(const Gpu& gpu) = 0;
  virtual void make_room() {}
  virtual Bytes downloaded() = 0;
};

class StoreHost final : public Host {
 public:
  StoreHost(const Trial& trial, const TensorSizes& sizes)
      : sizes_(sizes),
        daemon_(start_daemon(trial, Sizing{total_of(sizes)}.capacity)),
        client_(connect(daemon_.socket())) {}

  void fill(Bytes payload) override {
    make_room();
    client_.put(key, bundle_at(payload.data()));
    if (attached_) object_ = client_.get(key);
  }

  void attach(const Gpu& gpu) override {
    attached_ = true;
    // A connection of its own has mapped and registered nothing yet.
    client_ = connect(daemon_.socket());
    object_ = client_.try_get(key).value_or(Object());
    on_gpu_ = bundle_at(gpu.memory.data());
  }

  void upload(const Gpu& gpu) override {
    finish(cuda::copy_to_device(object_, gpu.memory.data(), gpu.stream));
  }

  void download(const Gpu& gpu) override {
    finish(on_gpu_.size() == 1 ? cuda::put_from_device(client_, key, on_gpu_[0].view, gpu.stream)
                               : cuda::put_from_device(client_, key, on_gpu_, gpu.stream));
  }

  void make_room() override {
    object_.release();
    client_.remove(key);
  }

  Bytes downloaded() override { return (object_ = client_.get(key)).payload(); }

 private:
  static constexpr std::string_view key = "tensors";

  static void finish(const cuda::Transfer& transfer) {
    transfer.wait();
    if (transfer.path() != cuda::Path::registered) {
      throw Unavailable("the driver refuses to register shared memory");
    }
  }

  std::vector<NamedTensor> bundle_at(const std::byte* next) const {
    std::vector<NamedTensor> bundle;
    for (const std::uint64_t bytes : sizes_) {
      bundle.push_back({std::to_string(bundle.size()), {next, DType::u8, {bytes}}});
      next += bytes;
    }
    return bundle;
  }

  TensorSizes sizes_;
  Server daemon_;
  Client client_;
  Object object_;
  std::vector<NamedTensor> on_gpu_;
  bool attached_ = false;
};

// The driver alone, on a memfd or on memory that it allocated.
class BareHost final : public Host {
 public:
  BareHost(GpuMethod method, const TensorSizes& sizes)
      : method_(method),
        bytes_(total_of(sizes)),
        copies_(method == GpuMethod::pinned ? TensorSizes{bytes_} : sizes),
        file_(bytes_) {
    file_.commit_all();
  }

  void fill(Bytes payload) override {
    const BareMemory::Mapping mapping = file_.map(PROT_READ | PROT_WRITE);
    std::memcpy(pinned_ ? data_ : mapping.get(), payload.data(), bytes_);
  }

  void attach(const Gpu&) override {
    mapping_ = file_.map(PROT_READ | PROT_WRITE);
    data_ = mapping_.get();
    if (method_ != GpuMethod::pinned) return;
    data_ = pinned_.emplace(bytes_).bytes().data();
    std::memcpy(data_, mapping_.get(), bytes_);
  }

  void upload(const Gpu& gpu) override {
    copy_each(gpu, [&](std::uint64_t at, std::uint64_t bytes) {
      return cuda::driver().memcpy_htod_async(gpu.memory.address() + at, data_ + at, bytes,
                                              gpu.stream);
    });
  }

  void download(const Gpu& gpu) override {
    copy_each(gpu, [&](std::uint64_t at, std::uint64_t bytes) {
      return cuda::driver().memcpy_dtoh_async(data_ + at, gpu.memory.address() + at, bytes,
                                              gpu.stream);
    });
  }

  Bytes downloaded() override { return {data_, bytes_}; }

 private:
  template <class Copy>
  void copy_each(const Gpu& gpu, const Copy& copy) {
    const bool registers = method_ == GpuMethod::register_per_copy;
    std::uint64_t at = 0;
    for (const std::uint64_t bytes : copies_) {
      if (registers)
        cuda::check(cuda::driver().mem_host_register(data_ + at, bytes, 0), "register");
      cuda::check(copy(at, bytes), "copy");
      if (registers) {
        gpu.stream.synchronize();
        cuda::check(cuda::driver().mem_host_unregister(data_ + at), "unregister");
      }
      at += bytes;
    }
    gpu.stream.synchronize();
  }

  GpuMethod method_;
  std::uint64_t bytes_;
  TensorSizes copies_;
  BareMemory file_;
  BareMemory::Mapping mapping_;
  std::optional<cuda::PinnedBuffer> pinned_;
  std::byte* data_ = nullptr;
};

// Asks in another process, so that this one can still fork.
bool is_hardware() {
  const Shared<bool> answer;
  in_fresh_process([&] {
    if (const auto reason = cuda::why_unavailable()) throw Unavailable(*reason);
    *answer = cuda::device_name() != cuda::test_device_name;
  });
  return *answer;
}

using Record = std::function<void(double)>;

void time_first_uploads(Trial& trial, Host& host, std::uint64_t bytes, const Record& record) {
  for (std::uint64_t serial = 0; trial.next_round(); ++serial) {
    in_fresh_process([&] { host.fill(trial.payload(serial)); });
    in_fresh_process([&] {
      const Gpu gpu(bytes);
      host.attach(gpu);
      record(time_of([&] { host.upload(gpu); }));
      trial.verify(gpu.memory.read(gpu.stream), serial);
    });
  }
}

void time_warm_copies(Trial& trial, Host& host, GpuWork work, std::uint64_t bytes,
                      std::uint64_t repeats, const Record& record) {
  const Gpu gpu(bytes);
  host.attach(gpu);
  for (std::uint64_t serial = 0; trial.next_round(); ++serial) {
    const bool up = work == GpuWork::upload;
    up ? host.fill(trial.payload(serial)) : gpu.memory.write(trial.payload(serial), gpu.stream);
    for (std::uint64_t repeat = 0; repeat < repeats; ++repeat) {
      if (!up) host.make_room();
      record(time_of([&] { up ? host.upload(gpu) : host.download(gpu); }));
    }
    up ? trial.verify(gpu.memory.read(gpu.stream), serial)
       : trial.verify(host.downloaded(), serial);
  }
}

}  // namespace

void time_gpu_copies(Trial& trial, GpuMethod method, GpuWork work, const TensorSizes& sizes) {
  const bool hardware = is_hardware();
  const Record record = [&](double nanoseconds) {
    if (hardware) trial.record(nanoseconds);
  };
  std::unique_ptr<Host> host;
  if (method == GpuMethod::ours) {
    host = std::make_unique<StoreHost>(trial, sizes);
  } else {
    host = std::make_unique<BareHost>(method, sizes);
  }

  const std::uint64_t bytes = total_of(sizes);
  if (work == GpuWork::first_upload) {
    time_first_uploads(trial, *host, bytes, record);
  } else {
    const std::uint64_t repeats = hardware ? std::clamp<std::uint64_t>(gib / bytes, 3, 500) : 2;
    time_warm_copies(trial, *host, work, bytes, repeats, record);
  }
  if (!hardware) throw Unavailable("verified on the test driver, whose times are withheld");
}

}  // namespace tstore::bench

#endif
