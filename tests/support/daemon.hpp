#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "protocol/os/process.hpp"
#include "tstore/client.hpp"

namespace tstore::test {

// A real tensorstored on a private socket. If it is still running when the test ends it is stopped,
// and the test fails unless it exits cleanly, so its sanitizer reports count.
class Daemon {
 public:
  // `launcher` is a command that runs the rest of its arguments, such as prlimit.
  explicit Daemon(const std::string& memory = "64MiB", std::vector<std::string> flags = {},
                  std::vector<std::string> launcher = {});
  ~Daemon();

  Client connect(const std::string& name = "") const;
  const std::string& socket() const { return socket_; }
  const os::ScratchFolder& folder() const { return folder_; }
  os::Process& process() { return *process_; }
  std::string log() const;

  // Sends the signal and returns the exit status.
  int stop(int signal);
  // Starts a new daemon on the same socket, and waits until it serves.
  void start();

 private:
  os::ScratchFolder folder_;
  std::string socket_;
  std::vector<std::string> command_;
  std::optional<os::Process> process_;
  bool stopped_ = false;
};

struct Output {
  int status;
  std::string out;
  std::string err;
};

Output run(const std::vector<std::string>& command);

std::string read_file(const std::filesystem::path& path);

// Polls until `condition` holds; false if it never does.
bool eventually(const std::function<bool()>& condition,
                std::chrono::seconds patience = std::chrono::seconds(30));

// Bytes that differ with the seed and do not repeat along their length.
std::vector<std::byte> pattern(std::size_t bytes, std::uint64_t seed);
bool has_pattern(std::span<const std::byte> bytes, std::uint64_t seed);

Version put_pattern(const Client& client, std::string_view key, std::size_t bytes,
                    std::uint64_t seed, const PutOptions& options = {});

}  // namespace tstore::test
