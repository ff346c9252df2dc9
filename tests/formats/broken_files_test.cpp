#include <sys/stat.h>

#include "formats/formats.hpp"
#include "tests/formats/files.hpp"
#include "tests/support/catch.hpp"

namespace tstore::test {
namespace {

using namespace std::string_literals;

struct Broken {
  std::string bytes;
  std::string cause;
};

// Checks that tsctl fails with one line that names `blamed` and the cause, and publishes nothing.
void check_refused(const Store& store, const std::string& path, const std::string& blamed,
                   const std::string& cause) {
  const Output output = store.tsctl({"load", "m", path});
  INFO("expected: " << cause << "\nprinted: " << output.err);
  CHECK(output.status == 1);
  CHECK(output.out.empty());
  CHECK(output.err.starts_with("tsctl: \"" + blamed + "\": "));
  CHECK(output.err.find(cause) != std::string::npos);
  CHECK(output.err.find_first_of("\n\x1b") == output.err.size() - 1);
  CHECK(store.is_empty());
}

void check_each_refused(const Store& store, const std::string& name,
                        const std::vector<Broken>& cases) {
  for (const Broken& broken : cases) {
    const std::string path = store.write(name, broken.bytes);
    check_refused(store, path, path, broken.cause);
  }
}

std::string one_tensor(const std::string& dtype, const std::string& shape,
                       const std::string& offsets) {
  return safetensors_file(
      R"({"w":{"dtype":)" + dtype + R"(,"shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
      "abcd");
}

std::string two_tensors(const std::string& first, const std::string& second) {
  return safetensors_file('{' + first + ',' + second + '}', "abcd");
}

std::string one_array(const std::string& descr, const std::string& shape) {
  return npy_file("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}",
                  "abcd");
}

std::string ones(std::size_t count) {
  std::string list = "1";
  while (--count != 0) list += ",1";
  return list;
}

TEST_CASE("a file cut at any byte fails by name and publishes nothing") {
  const Store store;
  const std::string whole = GENERATE(u8_file("w", "abcd"), one_array("'|u1'", "(4,)"));
  for (std::size_t bytes = 1; bytes < whole.size(); ++bytes) {
    const std::string path = store.write("cut", whole.substr(0, bytes));
    INFO(bytes);
    CHECK_FAILS(formats::load(store.client, "m", path), invalid, "cut\": it is truncated");
  }
  check_each_refused(store, "cut",
                     {{"", "empty"}, {whole.substr(0, whole.size() - 1), "truncated"}});
  CHECK(store.tsctl({"load", "m", store.write("cut", whole)}).status == 0);
}

TEST_CASE("a broken safetensors header fails with its cause") {
  const std::string u8 = R"("U8")";
  check_each_refused(
      Store(), "m.safetensors",
      {
          {"\xff\xff\xff\xff\xff\xff\xff\xff{}", "the format's limit is 100000000"},
          {safetensors_file(""), "JSON is broken"},
          {safetensors_file("{\"w\":\x1b[2J"), "JSON is broken"},
          {safetensors_file("{\"\xff\":{}}"), "UTF-8"},
          {safetensors_file("[]"), "header is not a JSON object"},
          {safetensors_file("{}"), "holds no tensors"},
          {safetensors_file(R"({"w":{"x":)" + std::string(1'000'000, '[')), "nested more than 64"},
          {safetensors_file(R"({"w\n":1})"), R"(tensor "w\n": its entry is not a JSON object)"},
          {safetensors_file(R"({"w":{}})"), "no dtype"},
          {safetensors_file(R"({"w":{"dtype":"U8"}})"), "no shape"},
          {safetensors_file(R"({"__metadata__":[]})"), "metadata is not a JSON object"},
          {safetensors_file(R"({"__metadata__":{"step":1}})"), R"("step" is not a string)"},
          {one_tensor(R"("Q4")", "[4]", "[0,4]"), R"(tensor "w": dtype "Q4" is unknown)"},
          {one_tensor("8", "[4]", "[0,4]"), "dtype is not a string"},
          {one_tensor(u8, "4", "[0,4]"), "shape must be a list"},
          {one_tensor(u8, "[-4]", "[0,4]"), "shape must be a list"},
          {one_tensor(u8, "[4.0]", "[0,4]"), "shape must be a list"},
          {one_tensor(u8, "[[4]]", "[0,4]"), "shape must be a list"},
          {one_tensor(u8, '[' + ones(65) + ']', "[0,1]"), "limit of 64"},
          {one_tensor(u8, "[4294967296,4294967296]", "[0,0]"), "overflows"},
          {one_tensor(u8, "[4]", "[18446744073709551615,3]"), "data_offsets must be a list"},
          {one_tensor(u8, "[4]", "[9223372036854775803,9223372036854775807]"), "gap"},
          {one_tensor(u8, "[4]", "[4]"), "no pair of data_offsets"},
          {one_tensor(u8, "[4]", "[0,4,8]"), "limit of 2"},
          {one_tensor(u8, "[4]", "[4,0]"), "takes 4 bytes, but its data_offsets are [4, 0]"},
          {one_tensor(u8, "[3]", "[0,3]"), "1 B left over"},
          {one_tensor(u8, "[1099511627776]", "[0,1099511627776]"), "truncated"},
          {one_tensor(R"("F4")", "[7]", "[0,4]"), "ends inside a byte"},
          {two_tensors(u8_entry("a", 0, 2), u8_entry("a", 2, 4)), R"(key "a" twice)"},
          {two_tensors(u8_entry("a", 0, 3), u8_entry("b", 2, 4)), R"("a" and "b" overlap)"},
          {two_tensors(u8_entry("a", 0, 4), u8_entry("b", 0, 2)), R"("a" and "b" overlap)"},
          {two_tensors(u8_entry("a", 0, 1), u8_entry("b", 2, 4)), R"(1 B before tensor "b")"},
          {u8_file(std::string(limits::tensor_name_bytes + 1, 'n'), "x"), "4096"},
      });
}

TEST_CASE("a broken or unsupported .npy file fails with its cause") {
  check_each_refused(Store(), "a.npy",
                     {
                         {"\x93NUMPY\x04\0\0\0\0\0"s, "version is 4.0"},
                         {"\x93NUMPY\x02\0\xff\xff\xff\xff"s, "the limit is"},
                         {npy_file("{'descr"), "expected a string"},
                         {npy_file("{'descr': '<f4' 'shape'"), R"(expected "}")"},
                         {npy_file("{'descr': '<f4', 'shape': ()}"), R"(no "fortran_order")"},
                         {npy_file("{'shape': (), 'shape': ()}"), R"(repeated key "shape")"},
                         {npy_file("{'fortran_order': 1}"), "True or False"},
                         {one_array("'|O'", "(4,)"), "pickle"},
                         {one_array("'<q9'", "(4,)"), R"("<q9" is unknown)"},
                         {one_array("''", "(4,)"), R"("" is unknown)"},
                         {one_array("'|u1'", "(4,)} {"), "expected its end"},
                         {one_array("'|u1'", "(-4,)"), "negative"},
                         {one_array("'|u1'", "(99999999999999999999,)"), "below 2^63"},
                         {one_array("'|u1'", "(4294967296, 4294967296)"), "overflows"},
                         {one_array("'|u1'", '(' + ones(65) + ')'), "limit is 64"},
                         {one_array("'|u1'", "(3,)"), "left over"},
                     });
}

TEST_CASE("a file of another kind is called what it is") {
  const Store store;
  check_each_refused(
      store, "model.safetensors",
      {
          {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"},
          {"PK\x03\x04\0\0\x08\x08\0\0\0\0\0\0archive/data.pkl"s, "PyTorch .bin"},
          {"\x80\x02\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19.", "pickle"},
          {"<!DOCTYPE html><html>", "web page"},
          {"Entry not found", R"(starts with "Entry not found")"},
      });

  const std::string fifo = store.folder / "fifo";
  REQUIRE(mkfifo(fifo.c_str(), 0600) == 0);
  check_refused(store, fifo, fifo, "not a regular file");
  check_refused(store, store.folder / "absent", store.folder / "absent", "No such file");
}

TEST_CASE("a broken index fails with its cause") {
  check_each_refused(Store(), "model.safetensors.index.json",
                     {
                         {"{\n\"weight_map\": {\"a\": \"1\",}}", "line 2"},
                         {R"({"architectures": ["GPT2"]})", R"(no "weight_map")"},
                         {R"({"weight_map": ["1"]})", R"(no "weight_map")"},
                         {R"({"weight_map": {"a": 1}})", "not a string"},
                         {R"({"weight_map": {"a": "1", "a": "2"}})", R"(key "a" twice)"},
                         {R"({"weight_map": {"a": "x/../../1"}})", "in the index's folder"},
                         {R"({"weight_map": {"a": "/absent/1"}})", "in the index's folder"},
                         {R"({"weight_map": {"a": "1\u00002"}})", "in the index's folder"},
                         {R"({"weight_map": {"a": "pytorch_model-1.bin"}})", "PyTorch"},
                     });
}

TEST_CASE("one bad shard fails the whole checkpoint by its own name") {
  const Store store;
  const std::string index = store.write("INDEX.JSON", R"({"weight_map": {"a": "1", "b": "2"}})");
  store.write("1", two_tensors(u8_entry("a", 0, 2), u8_entry("extra", 2, 4)));
  check_refused(store, index, store.folder / "2", "No such file");

  const std::vector<Broken> cases{
      {one_tensor(R"("U8")", "[5]", "[0,5]"), "truncated"},
      {u8_file("c", "x"), R"(no tensor "b")"},
      {two_tensors(u8_entry("b", 0, 2), u8_entry("extra", 2, 4)), R"("extra" is also in "1")"},
  };
  for (const Broken& shard : cases) {
    check_refused(store, index, store.write("2", shard.bytes), shard.cause);
  }
}

TEST_CASE("a folder that holds no checkpoint, part of one or several is refused") {
  const Store store;
  const std::string folder = store.folder.path();
  store.write("pytorch_model.bin", "PK");
  check_refused(store, folder, folder, "no .safetensors file");
  store.write("model-00001-of-00002.safetensors", u8_file("w", "x"));
  check_refused(store, folder, folder, "but no index");
  store.write("a.safetensors", u8_file("w", "x"));
  check_refused(store, folder, folder, "but no index");
  store.write("b.safetensors", u8_file("w", "x"));
  check_refused(store, folder, folder, R"("a.safetensors" and "b.safetensors")");
}

}  // namespace
}  // namespace tstore::test
