// Start `tensorstored`, then run `tstore-quickstart write` and `tstore-quickstart read`, in either
// order. Both find the daemon through $TSTORE_SOCKET or at its default path.

#include <chrono>
#include <iostream>
#include <numeric>
#include <string_view>
#include <tstore/client.hpp>

using namespace std::chrono_literals;

void write(const tstore::Client& client) {
  tstore::Draft draft = client.create("embeddings", tstore::DType::f32, {1024, 768});
  std::span<float> values = draft.tensor().as<float>();  // shared memory, written in place
  std::iota(values.begin(), values.end(), 0.0F);
  std::move(draft).seal();  // now everyone can read it, also after this process exits
}

void read(const tstore::Client& client) {
  tstore::Object object = client.get("embeddings", {.timeout = 30s});  // waits for the seal
  std::span<const float> values = object.tensor().as<float>();         // the same pages, no copy
  std::cout << values.size() << " values, the last is " << values.back() << '\n';
}

int main(int argc, char** argv) {
  const std::string_view role = argc == 2 ? argv[1] : "";
  if (role != "write" && role != "read") {
    std::cerr << "usage: tstore-quickstart write|read\n";
    return 2;
  }
  try {
    const tstore::Client client = tstore::connect();
    role == "write" ? write(client) : read(client);
  } catch (const tstore::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
