// Between C++ values and Foundation's. What these return lives until the innermost pool closes.
#pragma once

#include <string>
#include <vector>

#include "baton/dims.hpp"
#include "metal/runtime/api.hpp"

namespace baton::metal {

/// Throws InvalidArgument unless `text` is UTF-8.
Id ns_string(const std::string& text);
Id ns_numbers(const Dims& numbers);

/// Nil gives an empty result.
std::string text_of(Id string);
std::vector<Id> items_of(Id array);

/// What an NSError says, which may be nil.
std::string reason_of(Id error);

bool is_macos_at_least(int major);

/// As "Version 15.1 (Build 24B83)". Metal, its compiler and MPS all come with the system.
std::string macos_version();

}  // namespace baton::metal
