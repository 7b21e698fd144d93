#pragma once

#include <stdexcept>
#include <string>

namespace ringsight {

// There is no result that an aircraft may act on.
class Unavailable : public std::runtime_error {
 public:
  Unavailable(const std::string& reason, const std::string& detail)
      : std::runtime_error(reason + ": " + detail), reason_(reason) {}

  // "absent", "stale", "replay", "incompatible", "foreign_clock", or a status such as "blind".
  const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

}  // namespace ringsight
