// Hashes of bytes, the same in every process and on every machine.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace baton {

std::uint64_t hash64(std::string_view bytes);

/// 128 bits as 32 hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace baton
