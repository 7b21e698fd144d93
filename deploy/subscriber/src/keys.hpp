#pragma once

#include <string>

namespace ringsight::detail {

// The 40 characters of a key in a ZeroMQ certificate file. `kind` is "public" or "secret".
std::string read_key(const std::string& path, const std::string& kind);

}  // namespace ringsight::detail
