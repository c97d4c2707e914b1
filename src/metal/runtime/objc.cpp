#include "metal/runtime/objc.hpp"

#include <array>

#include "backend/shared_library.hpp"
#include "core/lazy.hpp"
#include "core/text.hpp"

namespace baton::metal {
namespace {

// x86-64 returns a large struct through a hidden first argument, and so has a second entry point.
#ifdef __x86_64__
constexpr const char* struct_sender = "objc_msgSend_stret";
#else
constexpr const char* struct_sender = "objc_msgSend";
#endif

Runtime open_runtime() {
  const SharedLibrary library{std::array<std::string, 1>{"/usr/lib/libobjc.A.dylib"}};
  Runtime opened{};
  library.bind(opened.send, "objc_msgSend");
  library.bind(opened.send_for_struct, struct_sender);
  library.bind(opened.selector_named, "sel_registerName");
  library.bind(opened.class_named, "objc_getClass");
  library.bind(opened.allocate, "objc_alloc");
  library.bind(opened.retain, "objc_retain");
  library.bind(opened.release, "objc_release");
  library.bind(opened.push_pool, "objc_autoreleasePoolPush");
  library.bind(opened.pop_pool, "objc_autoreleasePoolPop");
  return opened;
}

}  // namespace

const Runtime& runtime() {
  return once([] { return open_runtime(); });
}

Id class_named(const char* name) {
  Id found = runtime().class_named(name);
  if (found == nullptr) fail<DeviceError>("this macOS has no class {}", name);
  return found;
}

Ref::~Ref() {
  if (object_ == nullptr) return;
  // An object may autorelease others as it goes.
  void* pool = runtime().push_pool();
  runtime().release(object_);
  runtime().pop_pool(pool);
}

}  // namespace baton::metal
