#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "formats/blame.hpp"
#include "formats/json.hpp"
#include "tstore/limits.hpp"

namespace tstore::formats {
namespace {

using Kind = JsonValue::Kind;
using protocol::fail;
using protocol::quote;

constexpr std::uint64_t max_header_bytes = 100'000'000;

struct Spelling {
  std::string_view name;
  DType dtype;
};

constexpr auto spellings = std::to_array<Spelling>({
    {"BOOL", DType::boolean},
    {"I8", DType::i8},
    {"I16", DType::i16},
    {"I32", DType::i32},
    {"I64", DType::i64},
    {"U8", DType::u8},
    {"U16", DType::u16},
    {"U32", DType::u32},
    {"U64", DType::u64},
    {"F16", DType::f16},
    {"BF16", DType::bf16},
    {"F32", DType::f32},
    {"F64", DType::f64},
    {"C64", DType::c64},
    {"F8_E4M3", DType::f8_e4m3fn},
    {"F8_E4M3FNUZ", DType::f8_e4m3fnuz},
    {"F8_E5M2", DType::f8_e5m2},
    {"F8_E5M2FNUZ", DType::f8_e5m2fnuz},
    {"F8_E8M0", DType::f8_e8m0fnu},
    {"F6_E2M3", DType::f6_e2m3fn},
    {"F6_E3M2", DType::f6_e3m2fn},
    {"F4", DType::f4_e2m1fn},
});

struct Lookalike {
  std::string_view signature;
  std::string_view diagnosis;
};

constexpr auto lookalikes = std::to_array<Lookalike>({
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with git lfs pull"},
    {"PK\x03\x04", "a ZIP archive, such as a PyTorch .bin or .pt, or a .npz; convert it first"},
    {"\x80\x02\x8a\x0a", "a pickle, such as an old PyTorch .bin; convert it first"},
    {"GGUF", "a GGUF file; convert it first"},
    {"\x89HDF", "an HDF5 file; convert it first"},
    {"<!DOCTYPE", "a web page; download the file itself"},
    {"<!doctype", "a web page; download the file itself"},
});

std::uint64_t header_bytes_of(const InputFile& file) {
  file.require(safetensors_length_bytes, "its header");
  const std::string start = file.peek(32);
  const std::uint64_t bytes = little_endian(start.substr(0, safetensors_length_bytes));
  // A real length can begin as a signature does.
  if (bytes > std::min(max_header_bytes, file.size())) {
    for (const Lookalike& other : lookalikes) {
      if (start.starts_with(other.signature)) {
        fail(Errc::invalid, "it is not safetensors but {}", other.diagnosis);
      }
    }
    if (start.find('{') != safetensors_length_bytes && start.size() > safetensors_length_bytes) {
      fail(Errc::invalid, "it is neither safetensors nor .npy: it starts with {}", quote(start));
    }
  }
  check_safetensors_header_bytes(bytes);
  return bytes;
}

// One tensor as the header lists it.
struct Entry {
  std::string name;
  std::optional<DType> dtype;
  std::optional<std::vector<std::int64_t>> shape;
  std::optional<std::vector<std::int64_t>> offsets;
};

void take_dtype(Entry& entry, const JsonValue& value) {
  if (value.kind != Kind::string) fail(Errc::invalid, "its dtype is not a string");
  const auto* found = std::ranges::find(spellings, value.string, &Spelling::name);
  if (found == spellings.end()) fail(Errc::invalid, "dtype {} is unknown", quote(value.string));
  entry.dtype = found->dtype;
}

// `path` starts at the field.
void take_counts(std::optional<std::vector<std::int64_t>>& counts, std::size_t limit, JsonPath path,
                 const JsonValue& value) {
  if (value.kind != (path.size() == 1 ? Kind::array : Kind::count)) {
    fail(Errc::invalid, "its {} must be a list of whole numbers from 0 to 2^63 - 1", path[0]);
  }
  if (!counts) {
    counts.emplace();
  } else if (counts->size() < limit) {
    counts->push_back(value.count);
  } else {
    fail(Errc::invalid, "its {} has more numbers than the limit of {}", path[0], limit);
  }
}

void take_tensor(std::vector<Entry>& entries, JsonPath path, const JsonValue& value) {
  if (path.size() == 1) {
    if (value.kind != Kind::object) fail(Errc::invalid, "its entry is not a JSON object");
    if (entries.size() == limits::tensors_per_object) {
      fail(Errc::invalid, "it is past the limit of {} tensors", limits::tensors_per_object);
    }
    entries.push_back({path[0]});
  } else if (path[1] == "dtype") {
    take_dtype(entries.back(), value);
  } else if (path[1] == "shape") {
    take_counts(entries.back().shape, limits::rank, path.subspan(1), value);
  } else if (path[1] == "data_offsets") {
    take_counts(entries.back().offsets, 2, path.subspan(1), value);
  }
}

void take_metadata(Metadata& metadata, JsonPath path, const JsonValue& value) {
  if (path.size() == 1) {
    if (value.kind != Kind::object && value.kind != Kind::null) {
      fail(Errc::invalid, "its metadata is not a JSON object");
    }
    return;
  }
  if (value.kind != Kind::string) {
    fail(Errc::invalid, "its metadata {} is not a string", quote(path[1]));
  }
  if (metadata.size() == limits::metadata_entries) {
    fail(Errc::invalid, "its metadata is past the limit of {} entries", limits::metadata_entries);
  }
  metadata.emplace(path[1], value.string);
}

FileTensor locate(const Entry& entry, std::uint64_t data_begin) {
  if (!entry.dtype) fail(Errc::invalid, "it has no dtype");
  if (!entry.shape) fail(Errc::invalid, "it has no shape");
  if (!entry.offsets || entry.offsets->size() != 2) {
    fail(Errc::invalid, "it has no pair of data_offsets");
  }
  const std::string_view dtype = safetensors_dtype(*entry.dtype, *entry.shape);
  const std::uint64_t bytes = byte_size(*entry.dtype, *entry.shape);
  const protocol::Extent range{data_begin + entry.offsets->front(),
                               data_begin + entry.offsets->back()};
  if (range.begin + bytes != range.end) {
    fail(Errc::invalid, "{} {} takes {} bytes, but its data_offsets are {}", dtype,
         protocol::format_shape(*entry.shape), bytes, protocol::format_shape(*entry.offsets));
  }
  return {entry.name, *entry.dtype, *entry.shape, range};
}

}  // namespace

void check_safetensors_header_bytes(std::uint64_t bytes) {
  if (bytes > max_header_bytes) {
    fail(Errc::invalid, "its header takes {} bytes; the format's limit is {}", bytes,
         max_header_bytes);
  }
}

std::string_view safetensors_dtype(DType dtype, std::span<const std::int64_t> shape) {
  const auto* found = std::ranges::find(spellings, dtype, &Spelling::dtype);
  if (found == spellings.end()) {
    fail(Errc::invalid, "safetensors has no dtype for {}", to_string(dtype));
  }
  if (element_count(shape) * bit_width(dtype) % 8 != 0) {
    fail(Errc::invalid, "{} {} ends inside a byte, which safetensors forbids", to_string(dtype),
         protocol::format_shape(shape));
  }
  return found->name;
}

Contents read_safetensors(InputFile file) {
  const std::uint64_t header_bytes = header_bytes_of(file);
  const std::string header = file.read_header(safetensors_length_bytes, header_bytes);
  Contents contents{std::move(file)};

  std::vector<Entry> entries;
  walk_json(header, [&](JsonPath path, const JsonValue& value) {
    if (path.empty()) {
      if (value.kind != Kind::object) fail(Errc::invalid, "its header is not a JSON object");
    } else if (path[0] == safetensors_metadata_key) {
      take_metadata(contents.metadata, path, value);
    } else {
      blame_tensor(path[0], [&] { take_tensor(entries, path, value); });
    }
  });

  const std::uint64_t data_begin = safetensors_length_bytes + header_bytes;
  contents.tensors.reserve(entries.size());
  for (const Entry& entry : entries) {
    contents.tensors.push_back(blame_tensor(entry.name, [&] { return locate(entry, data_begin); }));
  }
  check_ranges(contents, data_begin);
  return contents;
}

}  // namespace tstore::formats
