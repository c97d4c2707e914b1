// What the system says about its processors, and how many threads Baton therefore uses.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "core/arithmetic.hpp"

namespace baton {

/// BATON_THREADS, or else the physical cores that the process may use.
int default_thread_count();

/// The number that `text` starts with, or 0.
int64_t leading_number(std::string_view text);

/// Reads a sysctl by name. It gives 0 or an empty string for one that is missing.
template <class T>
using Sysctl = const std::function<T(const std::string&)>&;
/// All but the efficiency cores. An M5 Max has two levels of fast cores, and no slow ones.
int fast_cores_of_mac(Sysctl<int64_t> number, Sysctl<std::string> text);

#if defined(__APPLE__)
/// The value of a sysctl, or 0.
int64_t system_number(const char* name);
#else
/// A logical processor's folder in sysfs.
std::filesystem::path processor_folder(int processor);
#endif

}  // namespace baton
