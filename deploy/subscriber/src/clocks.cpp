#include "clocks.hpp"

#include <time.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <random>

namespace ringsight {

std::int64_t monotonic_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return std::int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

namespace detail {
namespace {

constexpr std::int64_t kAskEveryNs = 1'000'000'000;
constexpr std::size_t kReadingsKept = 4;
constexpr std::int64_t kNsPerDriftNs = 1000;  // NTP may slew each of the two clocks by 500 ppm

// Equal for all processes that share a monotonic clock, in containers too.
std::string clock_id() {
  std::string name, clock, seconds = "0", nanoseconds = "0";
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> name)) {
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    name = host;
  }
  // A time namespace shares the boot, but shifts the clock.
  std::ifstream("/proc/self/timens_offsets") >> clock >> seconds >> nanoseconds;
  return seconds == "0" && nanoseconds == "0" ? name : name + "/" + seconds + "/" + nanoseconds;
}

std::string new_question() {
  std::random_device random;
  return "clock/" + std::to_string(std::uniform_int_distribution<std::uint64_t>()(random));
}

}  // namespace

Clocks::Clocks(const Link& link) : link_(link), our_clock_id_(clock_id()) {}

std::optional<std::int64_t> Clocks::local_ns(const Header& header) {
  if (header.clock_id() == our_clock_id_) return header.captured_ns();
  if (!socket_) socket_ = link_.connect(/*newest_only=*/false);
  update();
  if (header.clock_id() != their_clock_id_) return std::nullopt;
  std::optional<std::int64_t> best_ns;
  for (const Reading& reading : readings_) {
    const std::int64_t since_ns = header.captured_ns() - reading.theirs_ns;
    const std::int64_t earliest_ns =
        reading.asked_ns + since_ns - std::llabs(since_ns) / kNsPerDriftNs;
    if (!best_ns || earliest_ns > *best_ns) best_ns = earliest_ns;
  }
  return best_ns;
}

void Clocks::update() {
  if (!socket_) return;
  // The first answers are slowed by connecting, so a few more are asked for at once.
  const bool hurry = read_answer() && readings_.size() < kReadingsKept;
  const std::int64_t now_ns = monotonic_ns();
  if (hurry || question_.empty() || now_ns - asked_ns_ > kAskEveryNs) {
    if (!question_.empty()) socket_->unsubscribe(question_);
    question_ = new_question();
    asked_ns_ = now_ns;
    socket_->subscribe(question_);
  }
}

bool Clocks::read_answer() {
  bool answered = false;
  while (const auto frame = socket_->receive()) {
    if (frame->rfind(prefix_of(question_), 0) != 0) continue;
    Header header;
    try {
      header = parse<Clock>(*frame).header();
    } catch (const Unavailable&) {
      continue;
    }
    if (header.clock_id() != their_clock_id_) readings_.clear();
    their_clock_id_ = header.clock_id();
    readings_.push_back({asked_ns_, header.published_ns()});
    if (readings_.size() > kReadingsKept) readings_.pop_front();
    answered = true;
  }
  return answered;
}

}  // namespace detail
}  // namespace ringsight
