// Baton uses only Highway's headers. In debug and sanitizer builds their assertions call this one function of its
// library. It is weak, so that a program which links the library too gets the real one.
#include <hwy/base.h>

#include <cstdio>
#include <cstdlib>

#if HWY_IS_DEBUG_BUILD
[[gnu::weak]] void hwy::Abort(const char* file, int line, const char* format, ...) {
  std::fprintf(stderr, "Highway aborted at %s:%d: %s\n", file, line, format);
  std::abort();
}
#endif
