#include "keys.hpp"

#include <zmq.h>

#include <cstdint>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace ringsight::detail {
namespace {

constexpr std::size_t kKeyCharacters = 40;

// The value of a line `name = "value"`, or nothing. A key may itself hold = and #.
std::string value_named(const std::string& name, const std::string& line) {
  const std::size_t equals = line.find('=');
  if (equals == std::string::npos) return {};
  std::string found, value;
  std::istringstream(line.substr(0, equals)) >> found;
  std::istringstream(line.substr(equals + 1)) >> value;
  if (found != name) return {};
  const bool quoted = value.size() > 2 && (value.front() == '"' || value.front() == '\'');
  return quoted ? value.substr(1, value.size() - 2) : value;
}

}  // namespace

std::string read_key(const std::string& path, const std::string& kind) {
  std::ifstream file(path);
  if (!file) throw std::invalid_argument("the key file " + path + " cannot be read");
  for (std::string line; std::getline(file, line);) {
    const std::string key = value_named(kind + "-key", line);
    std::uint8_t bytes[32];
    if (key.size() == kKeyCharacters && zmq_z85_decode(bytes, key.c_str())) return key;
  }
  const std::string suffix = kind == "secret" ? ".key_secret" : ".key";
  throw std::invalid_argument(path + " holds no " + kind + " key; give a " + suffix +
                              " file from ringsight keys");
}

}  // namespace ringsight::detail
