// The threads of cuda/, and how they keep out of the way when the process exits.

#pragma once

#include <functional>

namespace tstore::cuda {

// Starts a thread that takes no signals and is never joined. Throws `unavailable` if it cannot.
void start_thread(const char* name, std::function<void()> body);

// Runs `task` on another thread. A task may block: it holds up no other. Tasks that have not
// started when the process exits never do.
void run_later(std::function<void()> task) noexcept;

// While one is held, exit() waits (for up to a second) before it lets the driver shut down. A
// thread of ours calls the driver only under one that is true. The driver must have started.
class ExitDelay {
 public:
  ExitDelay() noexcept;
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay();

  // False once the process has begun to exit.
  explicit operator bool() const noexcept;
};

// Sets up what run_later and ExitDelay need, so that they cannot fail later. Call it after the
// driver has started and before either.
void start_background();

}  // namespace tstore::cuda
