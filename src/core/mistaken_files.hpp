// Diagnoses files that users pass by mistake in place of a model, its weights or an array.
#pragma once

#include <optional>
#include <string_view>

#include "core/files.hpp"

namespace baton {

/// Recognises a wrong kind of file by its first bytes, such as a Git LFS pointer or an HTML page. The result completes
/// the sentence "it is ...", and says what to do.
std::optional<std::string_view> what_it_is_instead(const InputFile& file);
/// The same for bytes that start as `head` does.
std::optional<std::string_view> what_it_is_instead(std::string_view head);

}  // namespace baton
