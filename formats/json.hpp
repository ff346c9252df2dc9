#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace tstore::formats {

struct JsonValue {
  // A count is a whole number from 0 to 2^63 - 1.
  enum class Kind { null, count, string, array, object, other };

  Kind kind = Kind::other;
  std::int64_t count = 0;
  std::string_view string;
};

// The keys that lead to a value: none for the document, and an empty one for an array's element.
using JsonPath = std::span<const std::string>;
using JsonVisitor = std::function<void(JsonPath, const JsonValue&)>;

// Visits every value in order, a container before its contents, and builds no tree. Throws
// `invalid` for bad syntax, a repeated key or deep nesting.
void walk_json(std::string_view text, const JsonVisitor& visit);

// UTF-8 text as a JSON string in ASCII. Throws `invalid` for other bytes.
std::string json_string(std::string_view text);

}  // namespace tstore::formats
