// What is registered, when, and for how long.

#include "tests/cuda/rig.hpp"

namespace tstore::test {

using cuda::DeviceBuffer;
using cuda::Path;

TEST_CASE("Pinning twice or two objects that share a page works", "[gpu]") {
  NEED_GPU();
  const Rig rig;
  const Object first = rig.put("first", 100, 1);
  const Object second = rig.put("second", 100, 2);
  REQUIRE(second.payload().data() - first.payload().data() < 4096);
  CHECK(cuda::pin(first) == Path::registered);
  CHECK(cuda::pin(first) == Path::registered);
  CHECK(cuda::pin(second) == Path::registered);
  CHECK(rig.uploads(first, 1, Path::registered));
  CHECK(rig.uploads(second, 2, Path::registered));
  CHECK(cuda::driver().ctx_synchronize() == CUDA_SUCCESS);
}

TEST_CASE("The last chunk may be short", "[gpu]") {
  NEED_GPU();
  const Rig rig(Path::registered, chunk + 2 * mib);
  CHECK(rig.uploads(rig.put("x", chunk + 2 * mib, 1), 1, Path::registered));
}

TEST_CASE("One registration serves every context", "[gpu]") {
  NEED_GPU();
  const Rig rig;
  const Object object = rig.put("x", mib, 1);
  cuda::pin(object);

  CUcontext primary = cuda::default_context();
  const cuda::ContextScope second(make_context());
  const cuda::OwnedStream stream;
  const DeviceBuffer buffer(mib);
  {
    Stall stall(stream);
    const cuda::ContextScope caller(primary);
    const cuda::Transfer up = cuda::copy_to_device(object, buffer.data(), stream);
    CHECK(cuda::default_context() == primary);
    CHECK_FALSE(up.done());
    stall.resume();
    up.wait();
  }
  CHECK(has_pattern(buffer.read(stream), 1));
}

TEST_CASE("The daemon gives back free chunks except those that a GPU has", "[gpu]") {
  NEED_GPU();
  const Rig rig(Path::registered, 8 * chunk, {"--keep-free", "0.02"});
  Client pinner = rig.daemon.connect();
  const auto committed = [&] { return rig.client.stats().committed_bytes; };
  rig.client.create("all", DType::u8, {8 * chunk}).seal();
  cuda::pin(pinner.get("all"));
  rig.client.remove("all");
  CHECK_FALSE(eventually([&] { return committed() < 8 * chunk; }, std::chrono::seconds(1)));
  if (controls() != nullptr) CHECK(controls()->punched_registrations == 0);

  {
    // Had the daemon given the last chunk back, the GPU would get that chunk's old bytes.
    const Draft filler = rig.client.create("filler", DType::u8, {7 * chunk});
    put_pattern(rig.client, "x", chunk, 1);
    CHECK(rig.uploads(pinner.get("x"), 1, Path::registered));
    rig.client.remove("x");
  }
  pinner.close();
  CHECK(eventually([&] { return committed() < 8 * chunk; }));
}

TEST_CASE("Only the chunks that a copy touches are registered") {
  NEED_TEST_DRIVER();
  const Rig rig;
  rig.client.create("x", {{"big", DType::u8, {2 * chunk + mib}}, {"small", DType::u8, {mib}}})
      .seal();
  const Object object = rig.client.get("x");
  CHECK(controls()->registrations == 0);

  const DeviceBuffer buffer(mib);
  cuda::copy_to_device(object, object.tensor("small"), buffer.data(), rig.stream).wait();
  CHECK(controls()->registered_bytes == chunk);
  cuda::pin(object);
  cuda::pin(object);
  CHECK(controls()->registered_bytes == 3 * chunk);
  CHECK(controls()->registrations == 3);
}

TEST_CASE("The views that the application sees are never registered") {
  NEED_TEST_DRIVER();
  const Rig rig;
  const Object object = rig.put("x", 4096, 1);
  const Draft draft = rig.client.create("y", DType::u8, {4096});
  cuda::pin(object);
  const DeviceBuffer buffer(4096);
  buffer.write(object.payload(), rig.stream);
  buffer.write(draft.payload(), rig.stream);
  CHECK(controls()->pageable_copies == 2);
}

TEST_CASE("Copies are right when registration is refused from the start or past a quota") {
  NEED_TEST_DRIVER();
  const Rig rig(Path::registered, 5 * chunk);
  const std::size_t quota = GENERATE(std::size_t{0}, chunk);
  controls()->register_quota = quota;
  const Object object = rig.put("x", 2 * chunk + mib, 1);
  CHECK(cuda::pin(object) == Path::staged);
  CHECK(controls()->registered_bytes == quota);

  const DeviceBuffer buffer(object.payload().size());
  const cuda::Transfer up = cuda::copy_to_device(object, buffer.data(), rig.stream);
  const cuda::Transfer down = cuda::put_from_device(rig.client, "y", view_of(buffer), rig.stream);
  down.wait();
  CHECK((up.path() == Path::staged && down.path() == Path::staged));
  CHECK(has_pattern(rig.client.get("y").payload(), 1));
  CHECK(controls()->pageable_copies == 0);

  controls()->register_quota = UINT64_MAX;
  CHECK(cuda::pin(object) == Path::registered);
}

TEST_CASE("Copies are right when no memory at all can be pinned") {
  NEED_TEST_DRIVER();
  const Rig rig;
  controls()->register_quota = controls()->host_alloc_quota = 0;
  const cuda::ContextScope without_staging_buffers(make_context());
  const DeviceBuffer buffer(mib);
  CHECK(cuda::copy_to_device(rig.put("x", mib, 1), buffer.data()).path() == Path::staged);
  cuda::put_from_device(rig.client, "y", view_of(buffer)).wait();
  CHECK(has_pattern(rig.client.get("y").payload(), 1));
  CHECK(controls()->pageable_copies == 2);
  controls()->host_alloc_quota = UINT64_MAX;
}

TEST_CASE("Closing a client does not wait for running work and unregisters after it") {
  NEED_TEST_DRIVER();
  Rig rig;
  cuda::pin(rig.put("x", mib, 1));
  Stall stall(rig.stream);
  rig.client.close();
  CHECK(controls()->registered_bytes == chunk);
  stall.resume();
  CHECK(eventually([] { return controls()->registered_bytes == 0; }));
}

}  // namespace tstore::test
