// How NVIDIA's libraries are found, opened when first needed, and called.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "backend/backend.hpp"
#include "backend/shared_library.hpp"
#include "baton/error.hpp"
#include "core/lazy.hpp"

namespace baton::cuda {

/// Where CUDA's headers may be, for users' kernels.
std::vector<std::string> header_folders();

/// Takes the copy that the process has loaded. Otherwise it tries NVIDIA's pip packages, the loader's path and the
/// toolkits. Throws DeviceError.
SharedLibrary open_library(const std::string& file);

/// The size of the file that `open_library` is likely to open, or nothing if none is found. It identifies a version at
/// the cost of a few `stat`s, where opening cuBLASLt or cuDNN takes tenths of a second.
std::optional<int64_t> library_size(const std::string& file);

/// The file names of a library such as "libnvrtc", one for each of `majors`, best first: those that the process has
/// loaded, then those that are installed, and otherwise in the given order.
std::vector<std::string> ranked_files(std::string_view stem, std::span<const int> majors);

/// The first result of `open` for one of `files`. Throws DeviceError with each one's reason.
SharedLibrary open_first(std::span<const std::string> files, SharedLibrary (*open)(const std::string&) = open_library);

/// One of `Api`'s functions. Calling it passes the status to `Api::check`, which throws.
template <class Api, class Pointer>
class Checked {
 public:
  Checked(const SharedLibrary& library, const char* name) : name_(name) { library.bind(unchecked, name); }

  template <class... Values>
  void operator()(Values... values) const {
    Api::check(unchecked(values...), name_);
  }

  Pointer unchecked = nullptr;

 private:
  const char* name_;
};

// Declares a member of an Api. NVIDIA's headers add version suffixes with macros, hence the two steps to the name.
#define BATON_TEXT_OF(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument.
#define BATON_FUNCTION(Api, name) \
  Checked<Api, decltype(&::name)> name { library, BATON_TEXT_OF(name) }
// NOLINTEND(bugprone-macro-parentheses)

/// The process's one attempt to open a library. An `Api` has a `name`, an `open()` and a `version()`. One that is
/// only opened when a route needs it also has a `file()`, for `why_missing`.
template <class Api>
class Library {
 public:
  /// Throws DeviceError if it does not load.
  static const Api& get() {
    if (attempt().api == nullptr) throw DeviceError{attempt().status.detail};
    return *attempt().api;
  }

  static const LibraryStatus& status() { return attempt().status; }
  static bool was_tried() { return tried_; }

  /// Why it can't be used, as far as that is known without opening a library that is there.
  static std::optional<std::string> why_missing() {
    const bool is_seen = once([] { return library_size(Api::file()).has_value(); });
    if ((is_seen && !was_tried()) || status().loaded) return std::nullopt;
    return status().detail;
  }

 private:
  struct Attempt {
    Attempt() {
      try {
        api = new Api{Api::open()};
        status = {Api::name, true, api->version()};
      } catch (const Error& error) {
        api = nullptr;
        status = {Api::name, false, error.what()};
      }
      tried_ = true;
    }

    const Api* api = nullptr;
    LibraryStatus status;
  };

  // Never destroyed, so that static objects may still free what they hold at exit.
  static const Attempt& attempt() {
    return once([] { return Attempt{}; });
  }

  static inline std::atomic<bool> tried_{false};  // NOLINT(readability-identifier-naming)
};

}  // namespace baton::cuda
