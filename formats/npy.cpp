#include "formats/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "protocol/fail.hpp"
#include "protocol/text.hpp"

namespace tstore::formats {
namespace {

using protocol::fail;
using protocol::quote;

constexpr std::string_view signature = "\x93NUMPY";
// Only structured dtypes make long headers.
constexpr std::uint64_t max_header_bytes = std::uint64_t{16} << 20;

struct Code {
  std::string_view code;
  DType dtype;
};

constexpr auto codes = std::to_array<Code>({
    {"b1", DType::boolean},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"c8", DType::c64},
    {"c16", DType::c128},
});

struct Family {
  std::string_view prefix;
  std::string_view name;
};

constexpr auto refused_families = std::to_array<Family>({
    {"O", "an object array, which is a pickle"},
    {"U", "fixed-width text"},
    {"S", "fixed-width bytes"},
    {"M", "datetime64"},
    {"m", "timedelta64"},
    {"V", "void, which is also how NumPy writes bfloat16"},
    {"f16", "long double"},
    {"c32", "complex long double"},
});

// Reads the few Python literals that a header holds.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) broken(quote(token));
  }

  // Calls `item` for each item of a list in brackets, which may end with a comma.
  template <class Item>
  void items(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const std::string_view mark = accept("'") ? "'" : accept("\"") ? "\"" : "";
    const std::size_t end = rest_.find(mark);
    if (mark.empty() || end == std::string_view::npos) broken("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) broken("True or False");
    return false;
  }

  std::int64_t integer() {
    skip_space();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) broken("a whole number below 2^63");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2's mark of a long
    return value;
  }

  void finish() {
    skip_space();
    if (!rest_.empty()) broken("its end");
  }

 private:
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  [[noreturn]] void broken(std::string_view expected) const {
    fail(Errc::invalid, "its header is broken: expected {} at {}", expected,
         quote(rest_.substr(0, 20)));
  }

  std::string_view rest_;
};

void take_dtype(FileTensor& tensor, std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* found = std::ranges::find(codes, code, &Code::code);
  if (found == codes.end()) {
    const auto* family = std::ranges::find_if(
        refused_families, [&](const Family& other) { return code.starts_with(other.prefix); });
    fail(Errc::invalid, "its dtype {} is {}; only arrays of booleans and numbers load",
         quote(descr), family == refused_families.end() ? "unknown" : family->name);
  }
  tensor.dtype = found->dtype;
  const std::size_t number_bytes = bit_width(tensor.dtype) / (code.starts_with('c') ? 16 : 8);
  if (descr.starts_with('>') && number_bytes > 1) tensor.swapped_bytes = number_bytes;
}

FileTensor parse_header(std::string_view header) {
  FileTensor tensor;
  std::set<std::string_view> missing{"descr", "fortran_order", "shape"};
  Scanner scanner(header);
  scanner.items("{", "}", [&] {
    const std::string_view key = scanner.string();
    if (missing.erase(key) == 0) {
      fail(Errc::invalid, "its header has an unknown or repeated key {}", quote(key));
    }
    scanner.expect(":");
    if (key == "shape") {
      scanner.items("(", ")", [&] { tensor.shape.push_back(scanner.integer()); });
    } else if (key == "fortran_order") {
      tensor.fortran_order = scanner.boolean();
    } else if (scanner.accept("[")) {
      fail(Errc::invalid, "its dtype is structured; save each field as an array of its own");
    } else {
      take_dtype(tensor, scanner.string());
    }
  });
  scanner.finish();
  if (!missing.empty()) fail(Errc::invalid, "its header has no {}", quote(*missing.begin()));
  return tensor;
}

}  // namespace

bool is_npy(const InputFile& file) { return file.peek(signature.size()) == signature; }

Contents read_npy(InputFile file) {
  const std::string version = file.read_header(signature.size(), 2);
  const auto major = static_cast<unsigned char>(version[0]);
  const auto minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    fail(Errc::invalid, "its .npy version is {}.{}; 1.0, 2.0 and 3.0 are known", major, minor);
  }

  const std::string length =
      file.read_header(signature.size() + version.size(), major == 1 ? 2 : 4);
  const std::uint64_t header_begin = signature.size() + version.size() + length.size();
  const std::uint64_t header_bytes = little_endian(length);
  if (header_bytes > max_header_bytes) {
    fail(Errc::invalid, "its header takes {} bytes; the limit is {}", header_bytes,
         max_header_bytes);
  }

  FileTensor tensor = parse_header(file.read_header(header_begin, header_bytes));
  const std::uint64_t data_begin = header_begin + header_bytes;
  tensor.range = {data_begin, data_begin + byte_size(tensor.dtype, tensor.shape)};
  Contents contents{std::move(file), {std::move(tensor)}};
  check_ranges(contents, data_begin);
  return contents;
}

}  // namespace tstore::formats
