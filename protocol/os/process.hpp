// Child processes, for the tests, the benchmark and the demo.

#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tstore::os {

// Owns a child, and kills it when dropped. The child also dies with the thread that started it.
class Process {
 public:
  // Runs `body` in a forked child, which exits with its result, or with 1 after printing what it
  // threw. The child runs no exit handlers.
  explicit Process(const std::function<int()>& body);
  // Runs a program from the PATH. Its standard output and error go to the files, where given.
  explicit Process(const std::vector<std::string>& command, const std::filesystem::path& out = {},
                   const std::filesystem::path& err = {});

  Process(Process&& other) noexcept;
  Process& operator=(Process&& other) noexcept;
  ~Process();

  pid_t pid() const noexcept { return pid_; }
  void signal(int number) const noexcept;
  bool running();
  // The exit code, or 128 plus the signal that ended it.
  int wait();

 private:
  void reap(int flags);

  pid_t pid_ = -1;
  std::optional<int> status_;
};

// Owns a new private folder under /tmp, whose paths are short enough for sockets.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const noexcept { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace tstore::os
