#pragma once

#include <string>
#include <vector>

#include "tstore/client.hpp"

namespace tstore::cli {

// Scripts depend on the values: append, never renumber.
enum class Exit { success, failure, usage, not_found, exists, full, unavailable, denied };

struct Arguments;
using Command = Exit (*)(const Client&, const Arguments&);

struct Arguments {
  Command command = nullptr;
  std::string socket;
  std::string key;  // or the prefix of keys
  std::vector<std::string> keys;
  std::string path;
  bool json = false;
};

// Throws `not_found` with advice that suits the command line.
Object find(const Client& client, const std::string& key);

Exit load(const Client& client, const Arguments& arguments);
Exit save(const Client& client, const Arguments& arguments);
Exit remove(const Client& client, const Arguments& arguments);

Exit list(const Client& client, const Arguments& arguments);
Exit info(const Client& client, const Arguments& arguments);
Exit stats(const Client& client, const Arguments& arguments);

}  // namespace tstore::cli
