#include "backend/shared_library.hpp"

#include <dlfcn.h>

#include "core/background.hpp"
#include "core/critical_section.hpp"
#include "core/text.hpp"

namespace baton {

SharedLibrary::SharedLibrary(std::span<const std::string> names) {
  std::string first_reason;
  for (const std::string& name : names) {
    handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) {
      name_ = name;
      register_fork_handlers();
      register_exit_handler();
      return;
    }
    if (first_reason.empty()) first_reason = dlerror();
  }
  throw DeviceError{first_reason};
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

void* SharedLibrary::require(const char* symbol) const {
  void* address = find(symbol);
  if (address == nullptr) fail<DeviceError>("{} is too old: it lacks {}", name_, symbol);
  return address;
}

}  // namespace baton
