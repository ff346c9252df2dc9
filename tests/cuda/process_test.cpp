// Forks, kills and exits.

#include <csignal>

#include "tests/cuda/rig.hpp"

namespace tstore::test {
namespace {

// A store with an object "x", and the actor program as its second client.
struct Stage {
  Stage() { put_pattern(client, "x", mib, 1); }

  std::vector<std::string> command(const char* scene) const {
    return {TSTORE_ACTOR_PATH, daemon.socket(), scene};
  }

  // Returns once the actor waits for SIGUSR1.
  os::Process start(const char* scene) const {
    const std::filesystem::path out = daemon.folder() / "actor";
    os::Process actor(command(scene), out);
    REQUIRE(eventually([&] { return read_file(out) == "waiting\n" || !actor.running(); }));
    REQUIRE(actor.running());
    return actor;
  }

  bool has_only_x() const {
    return eventually([&] { return client.stats().used_bytes == mib; }) && !client.contains("y");
  }

  Daemon daemon{"16MiB"};
  Client client = daemon.connect();
};

}  // namespace

TEST_CASE("Connect and get load no driver so that a child forked then can use the GPU", "[gpu]") {
  NEED_GPU();
  const Stage stage;
  const Output output = run(stage.command("fork-before-cuda"));
  INFO(output.err);
  REQUIRE(output.status == 0);
  CHECK(has_pattern(stage.client.get("child").payload(), 1));
  CHECK(has_pattern(stage.client.get("parent").payload(), 1));
}

TEST_CASE("A child forked after CUDA started gets a clear error and harms nothing", "[gpu]") {
  NEED_GPU();
  const Rig rig;
  const Object object = rig.put("x", mib, 1);
  const cuda::DeviceBuffer buffer(mib);
  Stall stall(rig.stream);
  cuda::copy_to_device(object, buffer.data(), rig.stream);
  const cuda::Transfer down = cuda::put_from_device(rig.client, "y", view_of(buffer), rig.stream);

  os::Process child([&] {
    const std::vector<std::function<void()>> calls{
        [&] { cuda::pin(object); }, [&] { cuda::copy_to_device(object, buffer.data()); },
        [&] { cuda::put_from_device(rig.client, "z", view_of(buffer)); }, [&] { down.wait(); }};
    for (const auto& call : calls) {
      if (mismatch(call, Errc::cuda, "forked after CUDA started") != "-") return 2;
    }
    return !cuda::available() && has_pattern(rig.client.get("x").payload(), 1) ? 0 : 3;
  });
  CHECK(child.wait() == 0);
  stall.resume();
  down.wait();
  CHECK(has_pattern(rig.client.get("y").payload(), 1));
}

TEST_CASE("The error is as clear when other code started CUDA before the fork", "[gpu]") {
  NEED_GPU();
  const Stage stage;
  const Output output = run(stage.command("fork-after-a-framework"));
  CHECK(output.out.find("forked after CUDA started") != std::string::npos);
}

TEST_CASE("A hidden GPU is reported as such", "[gpu]") {
  NEED_GPU();
  const Stage stage;
  std::vector<std::string> command = stage.command("why-unavailable");
  CHECK(run(command).out == "available\n");
  command.insert(command.begin(), {"env", "CUDA_VISIBLE_DEVICES="});
  CHECK(run(command).out.find("CUDA_VISIBLE_DEVICES") != std::string::npos);
}

TEST_CASE("A process killed during a download leaves neither bytes nor name", "[gpu]") {
  NEED_GPU();
  const Stage stage;
  os::Process actor = stage.start("download-until-killed");
  CHECK(stage.client.stats().draft_bytes >= 8 * mib);
  actor.signal(SIGKILL);
  actor.wait();
  CHECK(stage.has_only_x());
}

TEST_CASE("A download that outlasts its socket lands in memory that no one else has", "[gpu]") {
  NEED_GPU();
  const Stage stage;
  os::Process actor = stage.start("download-after-hanging-up");
  // The wait gives the daemon time to see the socket close.
  const PutOptions patient{.timeout = std::chrono::milliseconds(200)};
  CHECK_FAILS(stage.client.create("too much", DType::u8, {8 * mib}, patient), full, "");
  put_pattern(stage.client, "the rest", 6 * mib, 2);

  actor.signal(SIGUSR1);
  CHECK(actor.wait() == 0);
  CHECK(has_pattern(stage.client.get("the rest").payload(), 2));
  stage.client.remove("the rest");
  CHECK(stage.has_only_x());
}

TEST_CASE("A process exits cleanly with transfers in flight or chunks registered", "[gpu]") {
  NEED_GPU();
  const Stage stage;
  for (const char* scene : {"exit-with-transfers-in-flight", "exit-with-chunks-registered"}) {
    const Output output = run(stage.command(scene));
    CAPTURE(scene, output.err);
    CHECK(output.status == 0);
    CHECK(stage.has_only_x());
  }
}

}  // namespace tstore::test
