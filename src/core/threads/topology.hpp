// What the system says about its processors, and how many threads Baton therefore uses.
#pragma once

#include <filesystem>
#include <string_view>

#include "core/arithmetic.hpp"

namespace baton {

/// BATON_THREADS, or else the physical cores that the process may use.
int default_thread_count();

/// The number that `text` starts with, or 0.
int64_t leading_number(std::string_view text);

#if defined(__APPLE__)
/// The value of a sysctl, or 0.
int64_t system_number(const char* name);
#else
/// A logical processor's folder in sysfs.
std::filesystem::path processor_folder(int processor);
#endif

}  // namespace baton
