// A publisher's times on this machine's clock, never later than they truly were.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "link.hpp"

namespace ringsight::detail {

// It needs no thread: when an answer is read does not matter, only when it was asked for.
class Clocks {
 public:
  explicit Clocks(const Link& link);

  // The capture time, or nothing until the publisher has told its time.
  std::optional<std::int64_t> local_ns(const Header& header);
  void update();
  const Socket* socket() const { return socket_ ? &*socket_ : nullptr; }

 private:
  // The other clock showed `theirs_ns` at some time after ours showed `asked_ns`.
  struct Reading {
    std::int64_t asked_ns, theirs_ns;
  };

  bool read_answer();

  const Link& link_;
  const std::string our_clock_id_;
  std::optional<Socket> socket_;  // opened once another clock shows
  std::string question_, their_clock_id_;
  std::int64_t asked_ns_ = 0;
  std::deque<Reading> readings_;
};

}  // namespace ringsight::detail
