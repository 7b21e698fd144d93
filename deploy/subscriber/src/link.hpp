// ZeroMQ sockets with the options that keep data fresh, and the messages on them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "ringsight/client.hpp"

namespace ringsight::detail {

using Handle = std::unique_ptr<void, int (*)(void*)>;

class Socket {
 public:
  explicit Socket(void* context);

  void subscribe(const std::string& topic);
  void unsubscribe(const std::string& topic);
  std::optional<std::string> receive();  // never waits

  // Until one of them has a message, or a signal comes. Null sockets are passed over.
  static void wait(std::initializer_list<const Socket*> sockets, double seconds);

 private:
  friend class Link;
  void set(int option, const void* value, std::size_t size);
  void set(int option, int value) { set(option, &value, sizeof value); }
  void set(int option, const std::string& value) { set(option, value.data(), value.size()); }

  Handle handle_;
};

// The way to one publisher. It must outlive its sockets.
class Link {
 public:
  explicit Link(const Options& options);

  Socket connect(bool newest_only) const;
  const std::string& endpoint() const { return endpoint_; }

 private:
  std::string endpoint_;
  std::map<int, std::string> curve_keys_;
  Handle context_;
};

// The NUL keeps a subscriber to cam1 from also getting cam10.
inline std::string prefix_of(const std::string& topic) { return topic + '\0'; }

void parse_payload(const std::string& frame, google::protobuf::MessageLite& message);
void require_compatible(const Header& header);

template <typename Message>
Message parse(const std::string& frame) {
  Message message;
  parse_payload(frame, message);
  require_compatible(message.header());
  return message;
}

}  // namespace ringsight::detail
