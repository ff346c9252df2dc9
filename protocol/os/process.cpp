#include "protocol/os/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <utility>

#include "protocol/fail.hpp"
#include "protocol/os/descriptor.hpp"
#include "protocol/text.hpp"

namespace tstore::os {
namespace {

void redirect(int stream, const std::filesystem::path& path) {
  if (path.empty()) return;
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!file || dup2(file.get(), stream) < 0) {
    protocol::fail_system(Errc::invalid, "write " + protocol::quote(path.native()));
  }
}

}  // namespace

Process::Process(const std::function<int()>& body) {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) protocol::fail_system(Errc::unavailable, "start a process");
  if (pid_ > 0) return;

  int status = 1;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    if (getppid() == parent) status = body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  } catch (...) {
    std::fputs("a child process threw an unknown exception\n", stderr);
  }
  std::fflush(nullptr);
  _exit(status);
}

Process::Process(const std::vector<std::string>& command, const std::filesystem::path& out,
                 const std::filesystem::path& err)
    : Process([&]() -> int {
        redirect(STDOUT_FILENO, out);
        redirect(STDERR_FILENO, err);
        std::vector<char*> words;
        words.reserve(command.size() + 1);
        for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
        words.push_back(nullptr);
        execvp(words[0], words.data());
        protocol::fail_system(Errc::invalid, "run " + protocol::quote(command[0]));
      }) {}

Process::Process(Process&& other) noexcept
    : pid_(std::exchange(other.pid_, -1)), status_(other.status_) {}

Process& Process::operator=(Process&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(status_, other.status_);
  return *this;
}

Process::~Process() {
  signal(SIGKILL);
  reap(0);
}

void Process::signal(int number) const noexcept {
  if (pid_ > 0 && !status_) kill(pid_, number);
}

bool Process::running() {
  reap(WNOHANG);
  return !status_;
}

int Process::wait() {
  reap(0);
  return status_.value_or(-1);
}

void Process::reap(int flags) {
  int status = 0;
  if (pid_ > 0 && !status_ && TEMP_FAILURE_RETRY(waitpid(pid_, &status, flags)) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
}

ScratchFolder::ScratchFolder() {
  std::string name = "/tmp/tstore.XXXXXX";
  if (mkdtemp(name.data()) == nullptr) protocol::fail_system(Errc::invalid, "create " + name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace tstore::os
