#include "server/parking.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "protocol/fail.hpp"

namespace tstore::server {

Parking::Parking(boost::asio::io_context& io) : timer_(io) {
  std::array<int, 2> pair{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) != 0) {
    protocol::fail_system(Errc::unavailable, "create a socket pair");
  }
  entrance_ = os::Descriptor(pair[0]);
  exit_ = os::Descriptor(pair[1]);
}

bool Parking::park(const os::Descriptor& socket, std::function<void()> ended) {
  if (!protocol::send_watch_exit(entrance_.get(), socket.get())) return false;
  parked_.push_back(std::move(ended));
  timer_.expires_after(std::chrono::milliseconds(200));
  timer_.async_wait([this](const boost::system::error_code& error) {
    if (!error) inspect();
  });
  return true;
}

void Parking::inspect() {
  for (std::function<void()>& ended : std::exchange(parked_, {})) {
    inbox_.receive(exit_.get());
    inbox_.next();
    if (!inbox_.has_descriptors()) continue;
    const os::Descriptor socket = inbox_.take_descriptor();
    if (pollfd state{.fd = socket.get()}; poll(&state, 1, 0) == 1) {
      ended();
    } else {
      park(socket, std::move(ended));
    }
  }
}

}  // namespace tstore::server
