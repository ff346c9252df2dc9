// The commands that move objects into and out of the store.

#include <csignal>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/progress_line.hpp"
#include "formats/formats.hpp"
#include "protocol/fail.hpp"
#include "protocol/text.hpp"

namespace tstore::cli {
namespace {

using protocol::quote;

volatile std::sig_atomic_t caught_signal = 0;

// Holds back the signals that end a program until the scope has unwound, so that an interrupted
// save removes its temporary file.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      // What nohup or a shell has switched off stays off.
      const auto before = std::signal(number, [](int caught) { caught_signal = caught; });
      if (before == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

  ~DeferredSignals() {
    if (caught_signal == 0) return;
    std::signal(caught_signal, SIG_DFL);
    std::raise(caught_signal);
  }

  void check() const {
    if (caught_signal != 0) protocol::fail(Errc::aborted, "interrupted");
  }
};

ObjectInfo load_with_progress(const Client& client, const Arguments& arguments) {
  ProgressLine line("loading");
  const auto show = [&](std::uint64_t done, std::uint64_t total) { line.show(done, total); };
  return formats::load(client, arguments.key, arguments.path, {.progress = show});
}

std::uint64_t save_with_progress(const Object& object, const std::string& path) {
  const DeferredSignals signals;
  ProgressLine line("saving");
  const auto show = [&](std::uint64_t done, std::uint64_t total) {
    signals.check();
    line.show(done, total);
  };
  return formats::save(object, path, {.progress = show});
}

void report(std::string_view verb, std::string_view name, std::uint64_t tensors,
            std::uint64_t bytes) {
  print(fmt::format("{} {}: {} tensor{}, {}\n", verb, quote(name), tensors, tensors == 1 ? "" : "s",
                    protocol::format_bytes(bytes)));
}

}  // namespace

Exit load(const Client& client, const Arguments& arguments) {
  const ObjectInfo loaded = load_with_progress(client, arguments);
  report("loaded", loaded.key, loaded.tensors, loaded.bytes);
  return Exit::success;
}

Exit save(const Client& client, const Arguments& arguments) {
  const Object object = find(client, arguments.key);
  const std::uint64_t bytes = save_with_progress(object, arguments.path);
  report("saved", arguments.path, object.tensor_count(), bytes);
  return Exit::success;
}

Exit remove(const Client& client, const Arguments& arguments) {
  Exit status = Exit::success;
  for (const std::string& key : arguments.keys) {
    if (client.remove(key)) continue;
    complain(fmt::format("there is no key {} to remove", quote(key)));
    status = Exit::not_found;
  }
  return status;
}

}  // namespace tstore::cli
