#pragma once

#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <functional>

#include "protocol/channel.hpp"

namespace tstore::server {

// Watches sockets for their peers' end when the daemon has no descriptor to spare for them. They
// wait as messages in a socket pair, where they count against no limit on open files, and are taken
// out one at a time to be looked at.
class Parking {
 public:
  explicit Parking(boost::asio::io_context& io);

  // Takes a socket whose peer has closed, or returns false to leave it parked.
  using Ended = std::function<bool(os::Descriptor&)>;

  // False if even this is full. `ended` is then never called.
  bool park(const os::Descriptor& socket, Ended ended);

 private:
  void await_inspection();
  void inspect();

  boost::asio::steady_timer timer_;
  os::Descriptor entrance_;
  os::Descriptor exit_;
  protocol::Inbox inbox_;
  std::deque<Ended> parked_;
};

}  // namespace tstore::server
