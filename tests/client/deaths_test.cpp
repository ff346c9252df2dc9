#include <sys/socket.h>

#include <climits>
#include <thread>

#include "client/connection.hpp"
#include "tests/client/traffic.hpp"

namespace tstore::test {

TEST_CASE("An object outlives its writer and its first reader, and a draft does not") {
  const Daemon daemon;
  os::Process writer([&] {
    const Client client = daemon.connect();
    put_pattern(client, "sealed", 1024, 1);
    const Draft small = client.create("small", DType::u8, {1000});
    const Draft large = client.create("large", DType::u8, {mebibyte});
    return raise(SIGKILL);
  });
  REQUIRE(writer.wait() == 128 + SIGKILL);
  os::Process reader([&] {
    const Object held = daemon.connect().get("sealed");
    return raise(SIGKILL);
  });
  REQUIRE(reader.wait() == 128 + SIGKILL);

  const Client client = daemon.connect();
  CHECK(eventually([&] { return client.stats().used_bytes == 1024; }));
  CHECK(client.list().size() == 1);
  CHECK(has_pattern(client.get("sealed").payload(), 1));
  CHECK(empties(client));
}

TEST_CASE("Clients killed at random points, and while they wait, leave nothing behind") {
  const Daemon daemon("1MiB");
  const Client client = daemon.connect();
  put_pattern(client, "kept", 200'000, 200'000);
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    std::vector<os::Process> victims;
    const Cue connected;
    for (int role = 0; role < 4; ++role) {
      victims.emplace_back([&] {
        const Client own = daemon.connect();
        connected.give();
        if (role == 0) own.get("never", {.timeout = forever});
        if (role == 1) own.create("never", DType::u8, {mebibyte}, {.timeout = forever});
        return make_traffic(role == 2 ? own : client, round * 4 + role, INT_MAX);
      });
      connected.await();
    }
    for (os::Process& victim : victims) {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 3000));
      victim.signal(SIGKILL);
      REQUIRE(victim.wait() == 128 + SIGKILL);
    }
    // A victim's last request may take effect after its death.
    REQUIRE(eventually([&] { return client.stats().clients == 1; }));
    for (const ObjectInfo& info : client.list()) ENSURE(is_intact(client.get(info.key)));
  }
  CHECK(is_intact(client.get("kept")));
  CHECK(empties(client));
}

TEST_CASE("A stopped client blocks no one, gives up its unused lease, and loses nothing") {
  const Daemon daemon("4MiB");
  const Client client = daemon.connect();
  const Cue ready;
  const Cue resumed;
  os::Process stopped([&] {
    Draft draft = client.create("draft", DType::u8, {1024});
    draft.tensor().copy_from({pattern(1024, 1).data(), DType::u8, {1024}});
    ready.give();
    resumed.await();
    put_pattern(client, "later", 1024, 2);
    std::move(draft).seal();
    return 0;
  });
  ready.await();
  freeze(stopped);
  put_pattern(client, "rest", 4 * mebibyte - 1024, 3);
  client.remove("rest");
  stopped.signal(SIGCONT);
  resumed.give();
  REQUIRE(stopped.wait() == 0);
  CHECK(has_pattern(client.get("draft").payload(), 1));
  CHECK(has_pattern(client.get("later").payload(), 2));
}

TEST_CASE("Clients stopped at random points block no one") {
  const Daemon daemon("8MiB");
  const Client client = daemon.connect();
  os::Process worker([&] { return make_traffic(client, 1, INT_MAX); });
  for (int round = 0; round < 100; ++round) {
    make_traffic(client, round, 20);
    freeze(worker);
    make_traffic(client, round, 50);
    worker.signal(SIGCONT);
  }
  CHECK(worker.running());
}

TEST_CASE("Memory that a device may write is kept until its process has exited") {
  const Daemon daemon;
  const Client client = daemon.connect();
  const Cue closed;
  os::Process writer([&] {
    Draft draft = client.create("x", DType::u8, {mebibyte});
    detail::Access::expect_device_write(draft);
    // What the daemon sees first when a process with a GPU is killed.
    ENSURE(shutdown(detail::Access::place(draft).connection().link().socket, SHUT_RDWR) == 0);
    closed.give();
    return pause();
  });
  closed.await();
  for (int i = 0; i < 20; ++i) {
    std::this_thread::sleep_for(2ms);
    REQUIRE(client.stats().draft_bytes == mebibyte);
  }
  writer.signal(SIGKILL);
  CHECK(empties(client));
}

}  // namespace tstore::test
