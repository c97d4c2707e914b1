// Drivers and vendor libraries are opened at run time, so that one binary starts on any machine.
#pragma once

#include <span>
#include <string>

namespace baton {

/// An open library. It is never closed, because drivers keep threads and exit handlers of their own.
class SharedLibrary {
 public:
  /// Opens the first of `names` that loads. Throws DeviceError with the loader's reason if none does.
  explicit SharedLibrary(std::span<const std::string> names);

  /// Null if the library lacks it.
  void* find(const char* symbol) const;

  /// Sets `function` to the symbol. Throws DeviceError if the library lacks it.
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

  /// The one of `names` that loaded.
  const std::string& name() const { return name_; }

 private:
  void* require(const char* symbol) const;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace baton
