#include "link.hpp"

#include <zmq.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <vector>

#include "keys.hpp"

namespace ringsight::detail {
namespace {

constexpr std::uint32_t kSchemaVersion = 1;
constexpr std::int64_t kMostMessageBytes = 256 << 20;
constexpr std::int64_t kLatestTimeNs = std::int64_t{1} << 61;  // sums of three cannot overflow

[[noreturn]] void fail(const std::string& doing) {
  throw std::runtime_error("ZeroMQ cannot " + doing + ": " + zmq_strerror(zmq_errno()));
}

int end_context(void* context) {
  while (zmq_ctx_term(context) != 0 && zmq_errno() == EINTR) {
  }
  return 0;
}

}  // namespace

Socket::Socket(void* context) : handle_(zmq_socket(context, ZMQ_SUB), zmq_close) {
  if (!handle_) fail("open a socket");
}

void Socket::set(int option, const void* value, std::size_t size) {
  while (zmq_setsockopt(handle_.get(), option, value, size) != 0) {
    if (zmq_errno() != EINTR) fail("set option " + std::to_string(option));
  }
}

void Socket::subscribe(const std::string& topic) { set(ZMQ_SUBSCRIBE, prefix_of(topic)); }

void Socket::unsubscribe(const std::string& topic) { set(ZMQ_UNSUBSCRIBE, prefix_of(topic)); }

std::optional<std::string> Socket::receive() {
  zmq_msg_t storage;
  zmq_msg_init(&storage);
  const std::unique_ptr<zmq_msg_t, int (*)(zmq_msg_t*)> message(&storage, zmq_msg_close);
  // Unlike a receive, a poll always takes in news such as a new connection.
  zmq_pollitem_t item{handle_.get(), 0, ZMQ_POLLIN, 0};
  zmq_poll(&item, 1, 0);
  while (zmq_msg_recv(message.get(), handle_.get(), ZMQ_DONTWAIT) < 0) {
    if (zmq_errno() == EAGAIN) return std::nullopt;
    if (zmq_errno() != EINTR) fail("receive");
  }
  return std::string(static_cast<char*>(zmq_msg_data(message.get())), zmq_msg_size(message.get()));
}

void Socket::wait(std::initializer_list<const Socket*> sockets, double seconds) {
  std::vector<zmq_pollitem_t> items;
  for (const Socket* socket : sockets) {
    if (socket) items.push_back({socket->handle_.get(), 0, ZMQ_POLLIN, 0});
  }
  const auto wait_ms = static_cast<long>(std::ceil(1000 * std::clamp(seconds, 0.0, 3600.0)));
  if (zmq_poll(items.data(), static_cast<int>(items.size()), wait_ms) < 0 && zmq_errno() != EINTR) {
    fail("wait");
  }
}

Link::Link(const Options& options)
    : endpoint_(options.endpoint), context_(zmq_ctx_new(), end_context) {
  if (!context_) fail("start");
  if (options.server_key.empty() != options.secret_key.empty()) {
    throw std::invalid_argument("CURVE needs both the server's key and the client's secret key");
  }
  if (options.server_key.empty()) return;
  if (!zmq_has("curve")) throw std::invalid_argument("this libzmq was built without CURVE");
  curve_keys_ = {{ZMQ_CURVE_SERVERKEY, read_key(options.server_key, "public")},
                 {ZMQ_CURVE_SECRETKEY, read_key(options.secret_key, "secret")},
                 {ZMQ_CURVE_PUBLICKEY, read_key(options.secret_key, "public")}};
}

Socket Link::connect(bool newest_only) const {
  Socket socket(context_.get());
  socket.set(ZMQ_LINGER, 0);
  socket.set(ZMQ_CONFLATE, newest_only);  // has no effect once connected
  socket.set(ZMQ_MAXMSGSIZE, &kMostMessageBytes, sizeof kMostMessageBytes);
  socket.set(ZMQ_IPV6, endpoint_.find("://[") != std::string::npos);
  socket.set(ZMQ_CONNECT_TIMEOUT, 1000);  // TCP's own retries grow a minute apart
  // A host that loses power closes no connection.
  socket.set(ZMQ_TCP_KEEPALIVE, 1);
  socket.set(ZMQ_TCP_KEEPALIVE_IDLE, 1);
  socket.set(ZMQ_TCP_KEEPALIVE_INTVL, 1);
  socket.set(ZMQ_TCP_KEEPALIVE_CNT, 3);
  for (const auto& [option, key] : curve_keys_) socket.set(option, key.c_str(), key.size() + 1);
  while (zmq_connect(socket.handle_.get(), endpoint_.c_str()) != 0) {
    if (zmq_errno() == EINTR) continue;
    throw std::invalid_argument("'" + endpoint_ + "' is no endpoint; write it as " +
                                Options().endpoint);
  }
  return socket;
}

void parse_payload(const std::string& frame, google::protobuf::MessageLite& message) {
  const std::size_t start = frame.find('\0') + 1;
  if (!message.ParseFromArray(frame.data() + start, static_cast<int>(frame.size() - start))) {
    throw Unavailable("incompatible", "the message is not Ringsight's");
  }
}

void require_compatible(const Header& header) {
  if (header.schema_version() != kSchemaVersion) {
    throw Unavailable("incompatible", "the publisher uses schema " +
                                          std::to_string(header.schema_version()) + ", not " +
                                          std::to_string(kSchemaVersion));
  }
  for (const std::int64_t time_ns : {header.captured_ns(), header.published_ns()}) {
    if (time_ns < -kLatestTimeNs || time_ns > kLatestTimeNs) {
      throw Unavailable("incompatible", "the message's times are not from a monotonic clock");
    }
  }
}

}  // namespace ringsight::detail
