// The commands that only look at the store.

#include <fmt/core.h>

#include <array>
#include <map>
#include <optional>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "protocol/fail.hpp"
#include "protocol/text.hpp"

namespace tstore::cli {
namespace {

using protocol::format_shape;

struct Statistic {
  std::string_view name;
  std::uint64_t Stats::*value;
};

constexpr auto statistics = std::to_array<Statistic>({
    {"capacity_bytes", &Stats::capacity_bytes},
    {"used_bytes", &Stats::used_bytes},
    {"largest_free_bytes", &Stats::largest_free_bytes},
    {"committed_bytes", &Stats::committed_bytes},
    {"catalog_bytes", &Stats::catalog_bytes},
    {"objects", &Stats::objects},
    {"evictable_bytes", &Stats::evictable_bytes},
    {"draft_bytes", &Stats::draft_bytes},
    {"retired_objects", &Stats::retired_objects},
    {"retired_bytes", &Stats::retired_bytes},
    {"clients", &Stats::clients},
    {"waiters", &Stats::waiters},
    {"worker_pid", &Stats::worker_pid},
});

void print_rows(const std::vector<Column>& columns, const std::vector<Row>& rows) {
  print_table(columns, rows.size(), [&](std::size_t index) { return rows[index]; });
}

// For each tensor, the name of the earlier one whose bytes it shares.
std::vector<std::optional<std::string_view>> find_ties(const std::vector<Tensor>& tensors) {
  std::vector<std::optional<std::string_view>> ties(tensors.size());
  std::map<std::uint64_t, std::string_view> owners;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const Tensor& tensor = tensors[index];
    if (tensor.bytes().empty()) continue;
    const auto [owner, is_first] = owners.emplace(tensor.offset(), tensor.name());
    if (!is_first) ties[index] = owner->second;
  }
  return ties;
}

void print_info_json(const Object& object) {
  print(fmt::format(R"({{"key": {}, "version": {}, "bytes": {}, "evictable": {}, "metadata": {{)",
                    json_text(object.key()), object.version(), object.payload().size(),
                    object.evictable()));
  std::string_view separator;
  for (const auto& [key, value] : object.metadata()) {
    print(fmt::format("{}{}: {}", separator, json_text(key), json_text(value)));
    separator = ", ";
  }
  print(R"(}, "tensors": )");
  const std::vector<Tensor> tensors = object.tensors();
  const auto ties = find_ties(tensors);
  print_json_array(tensors.size(), [&](std::size_t index) {
    const Tensor& tensor = tensors[index];
    return fmt::format(
        R"({{"name": {}, "dtype": "{}", "shape": {}, "bytes": {}, "offset": {}, "tied_to": {}}})",
        json_text(tensor.name()), to_string(tensor.dtype()), format_shape(tensor.shape()),
        tensor.bytes().size(), tensor.offset(), ties[index] ? json_text(*ties[index]) : "null");
  });
  print("}\n");
}

void print_info_tables(const Object& object) {
  const std::vector<Tensor> tensors = object.tensors();
  print_rows({{}, {}}, {{"key", std::string(object.key())},
                        {"version", std::to_string(object.version())},
                        {"size", size_cell(object.payload().size())},
                        {"tensors", std::to_string(tensors.size())},
                        {"evictable", object.evictable() ? "yes" : "no"}});

  std::vector<Row> metadata;
  for (const auto& [key, value] : object.metadata()) metadata.push_back({key, value});
  if (!metadata.empty()) {
    print("\n");
    print_rows({{"METADATA"}, {"VALUE"}}, metadata);
  }

  print("\n");
  const auto ties = find_ties(tensors);
  print_table({{"TENSOR"}, {"DTYPE"}, {"SHAPE"}, {"SIZE", true}, {}}, tensors.size(),
              [&](std::size_t index) {
                const Tensor& tensor = tensors[index];
                Row row{std::string(tensor.name()), std::string(to_string(tensor.dtype())),
                        format_shape(tensor.shape()), size_cell(tensor.bytes().size())};
                if (ties[index]) row.push_back(fmt::format("tied to {}", *ties[index]));
                return row;
              });
}

}  // namespace

Object find(const Client& client, const std::string& key) {
  std::optional<Object> object = client.try_get(key);
  if (!object) {
    protocol::fail(Errc::not_found, "there is no key {}; tsctl ls lists them",
                   protocol::quote(key));
  }
  return std::move(*object);
}

Exit list(const Client& client, const Arguments& arguments) {
  const std::vector<ObjectInfo> objects = client.list(arguments.key);
  if (arguments.json) {
    print_json_array(objects.size(), [&](std::size_t index) {
      const ObjectInfo& object = objects[index];
      return fmt::format(
          R"({{"key": {}, "version": {}, "bytes": {}, "tensors": {}, "evictable": {}}})",
          json_text(object.key), object.version, object.bytes, object.tensors, object.evictable);
    });
    print("\n");
  } else {
    print_table({{"KEY"}, {"SIZE", true}, {"TENSORS", true}, {"VERSION", true}}, objects.size(),
                [&](std::size_t index) {
                  const ObjectInfo& object = objects[index];
                  return Row{object.key, size_cell(object.bytes), std::to_string(object.tensors),
                             std::to_string(object.version)};
                });
  }
  return Exit::success;
}

Exit info(const Client& client, const Arguments& arguments) {
  const auto print_info = arguments.json ? print_info_json : print_info_tables;
  print_info(find(client, arguments.key));
  return Exit::success;
}

Exit stats(const Client& client, const Arguments& arguments) {
  const Stats now = client.stats();
  if (arguments.json) {
    std::string_view separator = "{";
    for (const auto& [name, value] : statistics) {
      print(fmt::format("{}\n  \"{}\": {}", separator, name, now.*value));
      separator = ",";
    }
    print("\n}\n");
  } else {
    print_table({{}, {.numeric = true}}, statistics.size(), [&](std::size_t index) {
      const auto& [name, value] = statistics.at(index);
      return Row{std::string(name),
                 name.ends_with("_bytes") ? size_cell(now.*value) : std::to_string(now.*value)};
    });
  }
  return Exit::success;
}

}  // namespace tstore::cli
