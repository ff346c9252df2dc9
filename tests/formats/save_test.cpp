#include <sys/resource.h>

#include <array>
#include <csignal>

#include "formats/formats.hpp"
#include "tests/formats/files.hpp"
#include "tests/support/catch.hpp"

namespace tstore::test {
namespace {

namespace fs = std::filesystem;

// Checks that the folder holds the old file and no temporary one.
void check_untouched(const Store& store, const std::string& path) {
  CHECK(read_file(path) == "old");
  CHECK(std::distance(fs::directory_iterator(store.folder.path()), {}) == 1);
}

TEST_CASE("a saved object loads back with its order, shapes, bytes and metadata") {
  const Store store;
  const std::vector<std::byte> bytes = pattern(48, 1);
  const Metadata metadata{{"config", "{\"a\": \"\\\n\"}"}, {"", "\u00e9"}};
  store.client.put("m",
                   {{"z", {bytes.data(), DType::u8, {3}}},
                    {"wide", {bytes.data(), DType::f64, {2, 3}}},
                    {"none", {bytes.data(), DType::bf16, {3, 0, 2}}},
                    {"tied", {bytes.data(), DType::f64, {2, 3}}},
                    {"a \"scalar\"", {bytes.data(), DType::i16, {}}}},
                   {.metadata = metadata});
  const std::string path = store.write("m.safetensors", "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  const Object object = store.client.get("m");
  const std::uint64_t file_bytes = formats::save(object, path);
  CHECK(file_bytes == fs::file_size(path));
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));

  formats::load(store.client, "again", path);
  const Object again = store.client.get("again");
  CHECK(again.metadata() == metadata);
  REQUIRE(again.tensor_count() == object.tensor_count());
  for (std::size_t index = 0; index < object.tensor_count(); ++index) {
    const Tensor before = object.tensor_at(index);
    const Tensor after = again.tensor_at(index);
    CHECK(after.name() == before.name());
    CHECK(after.dtype() == before.dtype());
    CHECK(Shape(after.shape()) == Shape(before.shape()));
    CHECK(text_of(after.bytes()) == text_of(before.bytes()));
  }
}

TEST_CASE("what safetensors cannot hold is refused by name") {
  const Store store;
  const std::string path = store.write("m.safetensors", "old");
  const auto save = [&](const std::string& name, const TensorView& view, const Metadata& metadata) {
    store.client.remove("m");
    store.client.put("m", {NamedTensor{name, view}}, {.metadata = metadata});
    formats::save(store.client.get("m"), path);
  };
  const std::array<double, 2> zeros{};
  const std::string_view word = "word";
  const TensorView plain{zeros.data(), DType::u8, {1}};

  for (const DType dtype : {DType::c32, DType::c128, DType::f8_e3m4, DType::f8_e4m3,
                            DType::f8_e4m3b11fnuz, DType::bytes}) {
    CHECK_FAILS(save("w", {zeros.data(), dtype, {1}}, {}), invalid,
                "tensor \"w\": safetensors has no dtype for " + std::string(to_string(dtype)));
  }
  CHECK_FAILS(save("w", {&word, DType::string, {1}}, {}), invalid, "no dtype for string");
  CHECK_FAILS(save("w", {zeros.data(), DType::f4_e2m1fn, {3}}, {}), invalid, "inside a byte");
  CHECK_FAILS(save("__metadata__", plain, {}), invalid, "reserves");
  CHECK_FAILS(save("w\xff", plain, {}), invalid, R"("w\xff" is not UTF-8)");
  CHECK_FAILS(save("w", plain, {{"k\xff", "v"}}), invalid, R"("k\xff" is not UTF-8)");
  CHECK_FAILS(save("w", plain, {{"k", "\xff"}}), invalid, R"(metadata "k": "\xff" is not UTF-8)");
  check_untouched(store, path);
}

TEST_CASE("a save that does not finish leaves the old file and no other") {
  const Store store;
  put_pattern(store.client, "m", 1 << 20, 2);
  const std::string path = store.write("m.safetensors", "old");

  SECTION("it is cancelled") {
    const auto progress = [](std::uint64_t done, std::uint64_t) {
      if (done != 0) throw Error(Errc::aborted, "enough");
    };
    CHECK_FAILS(formats::save(store.client.get("m"), path, {progress}), aborted, "enough");
  }
  SECTION("a write fails") {
    os::Process limited([&] {
      const rlimit limit{500'000, 500'000};
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, SIG_IGN);
      const auto save = [&] { formats::save(store.client.get("m"), path); };
      return mismatch(save, Errc::invalid, "cannot write it: File too large") == "-" ? 0 : 1;
    });
    CHECK(limited.wait() == 0);
  }
  check_untouched(store, path);
}

TEST_CASE("save replaces nothing but a regular file") {
  const Store store;
  put_pattern(store.client, "m", 16, 3);
  const Object object = store.client.get("m");
  const std::string target = store.write("target", "old");
  fs::create_symlink(target, store.folder / "link");

  CHECK_FAILS(formats::save(object, store.folder / "link"), invalid, "symbolic link");
  CHECK_FAILS(formats::save(object, store.folder.path()), invalid, "not a regular file");
  CHECK_FAILS(formats::save(object, store.folder / "absent" / "m"), invalid, "No such file");
  CHECK_FAILS(formats::save(object, store.folder / "m.npy"), invalid, "not .npy");
  fs::remove(store.folder / "link");
  check_untouched(store, target);
}

}  // namespace
}  // namespace tstore::test
