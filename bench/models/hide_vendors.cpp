// With LD_PRELOAD on Linux, this library makes cuBLASLt and cuDNN absent for one process: their files can be neither
// seen nor opened.
#include <dlfcn.h>

#include <string_view>

namespace {

const char* unless_hidden(const char* path) {
  const std::string_view name = path != nullptr ? path : "";
  const bool is_hidden = name.find("libcublas") != name.npos || name.find("libcudnn") != name.npos;
  return is_hidden ? "/absent/library.so" : path;
}

template <class Function>
Function* original(Function* /*replacement*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" void* dlopen(const char* file, int mode) noexcept {
  return original(dlopen, "dlopen")(unless_hidden(file), mode);
}

extern "C" int stat(const char* file, void* status) noexcept {
  return original(stat, "stat")(unless_hidden(file), status);
}
#pragma GCC visibility pop
