// The files that people give in place of a model, its weights or an array.
#pragma once

#include <optional>
#include <string_view>

#include "core/files.hpp"

namespace baton {

/// For a file that turned out not to be what was expected: what its first bytes say that it is, and what to do about
/// that. The text follows "it is".
std::optional<std::string_view> what_it_is_instead(const InputFile& file);

}  // namespace baton
