// The Objective-C runtime: messages, reference counts and autorelease pools.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <set>
#include <sstream>
#include <unordered_set>

#include "metal/double/objects.hpp"

// Looks the method up, and jumps to it with the caller's arguments as they were.
asm(R"(
.macro define_sender name, self, selector
  .text
  .globl \name
  .type \name, @function
\name:
  .irp register, rdi, rsi, rdx, rcx, r8, r9
  push %\register
  .endr
  sub $72, %rsp
  .irp i, 0, 1, 2, 3, 4, 5, 6, 7
  movsd %xmm\i, 8 * \i(%rsp)
  .endr
  mov %\self, %rdi
  mov %\selector, %rsi
  call metal_double_look_up@PLT
  .irp i, 0, 1, 2, 3, 4, 5, 6, 7
  movsd 8 * \i(%rsp), %xmm\i
  .endr
  add $72, %rsp
  .irp register, r9, r8, rcx, rdx, rsi, rdi
  pop %\register
  .endr
  jmp *%rax
.endm
define_sender objc_msgSend, rdi, rsi
define_sender objc_msgSend_stret, rsi, rdx
)");

namespace baton::metal {
namespace imitation {
namespace {

struct Class : Object {
  std::map<std::string, Implementation, std::less<>> methods;
  Id (*allocate)() = nullptr;
};

struct Registry {
  std::unordered_set<Id> live;
  std::deque<void*> freed;  ///< Kept from reuse for a while, so that a stale pointer is seen to be one.
  std::set<std::string> selectors;
  std::map<std::string, Class*> classes;
  std::map<std::pair<std::type_index, std::string_view>, std::pair<Implementation, int>> methods;
};

Registry& registry() {
  static auto* const one = new Registry;
  return *one;
}

struct Pool {
  Pool* outer;
  std::vector<Id> objects;
};
thread_local Pool* innermost = nullptr;

void require_pool() { require(innermost != nullptr, "a call on a thread without an autorelease pool"); }

// Each stub has a framework's path for its name, so the loader gives it to whoever opens that path from now on.
__attribute__((constructor)) void stand_in_for_frameworks() {
  std::istringstream stubs{METAL_DOUBLE_STUBS};
  for (std::string stub; std::getline(stubs, stub, ':');) {
    if (dlopen(stub.c_str(), RTLD_NOW) == nullptr) violation(dlerror());
  }
}

void implement_once() {
  static std::once_flag once;
  std::call_once(once, [] {
    implement_foundation();
    implement_devices();
    implement_commands();
    implement_matrices();
    implement_graphs();
  });
}

}  // namespace

void violation(std::string_view rule) {
  std::fprintf(stderr, "Metal misused: %.*s\n", static_cast<int>(rule.size()), rule.data());
  std::abort();
}

World& world() {
  static auto* const one = new World;
  return *one;
}

void require_alive(Id object) {
  require(object != nullptr, "nil where an object is needed");
  require(registry().live.contains(object), "an object is used after its last release");
}

Id retain(Id object) {
  if (object == nullptr) return nullptr;
  require_alive(object);
  ++object->references;
  return object;
}

void release(Id object) {
  if (object == nullptr) return;
  require_alive(object);
  if (--object->references > 0) return;
  registry().live.erase(object);
  std::deque<void*>& freed = registry().freed;
  freed.push_back(dynamic_cast<void*>(object));
  object->~Object();
  for (constexpr std::size_t quarantine = 4096; freed.size() > quarantine; freed.pop_front()) {
    operator delete(freed.front());
  }
}

Id autorelease(Id object) {
  require_pool();
  innermost->objects.push_back(object);
  return object;
}

void add_method(std::type_index receiver, const char* selector, int since, Implementation implementation) {
  registry().methods[{receiver, selector}] = {implementation, since};
}

void add_class(const char* name, const char* selector, Implementation implementation, Id (*allocate)()) {
  Class*& known = registry().classes[name];
  if (known == nullptr) known = new Class;
  if (selector != nullptr) known->methods[selector] = implementation;
  if (allocate != nullptr) known->allocate = allocate;
}

void set_faults(const Faults& faults) {
  const std::scoped_lock lock{world().mutex};
  world().faults = faults;
}

Counts take_counts() {
  const std::scoped_lock lock{world().mutex};
  return std::exchange(world().counts, {});
}

std::map<std::string, int> live_objects() {
  const std::scoped_lock lock{world().mutex};
  std::map<std::string, int> counts;
  for (Id object : registry().live) {
    if (dynamic_cast<Class*>(object) != nullptr) continue;
    const std::unique_ptr<char, decltype(&std::free)> name{
        abi::__cxa_demangle(typeid(*object).name(), nullptr, nullptr, nullptr), std::free};
    const std::string_view full = name.get();
    ++counts[std::string{full.substr(full.rfind(':') + 1)}];
  }
  return counts;
}

METAL_DOUBLE_EXPORT Implementation metal_double_look_up(Id self, const char* selector) {
  const std::scoped_lock lock{world().mutex};
  require_pool();
  require_alive(self);
  if (const auto* owner = dynamic_cast<Class*>(self)) {
    if (const auto found = owner->methods.find(selector); found != owner->methods.end()) return found->second;
  } else if (const auto found = registry().methods.find({typeid(*self), selector}); found != registry().methods.end()) {
    if (found->second.second <= world().machine.macos) return found->second.first;
  }
  violation(std::string{"unrecognized selector "} + selector);
}

// NOLINTBEGIN(readability-identifier-naming): the names are Apple's.
METAL_DOUBLE_EXPORT const char* sel_registerName(const char* name) {
  const std::scoped_lock lock{world().mutex};
  implement_once();
  return registry().selectors.emplace(name).first->c_str();
}

METAL_DOUBLE_EXPORT Id objc_getClass(const char* name) {
  const std::scoped_lock lock{world().mutex};
  implement_once();
  const auto found = registry().classes.find(name);
  return found == registry().classes.end() ? nullptr : found->second;
}

METAL_DOUBLE_EXPORT Id objc_alloc(Id owner) {
  const std::scoped_lock lock{world().mutex};
  return as<Class>(owner).allocate();
}

METAL_DOUBLE_EXPORT Id objc_retain(Id object) {
  const std::scoped_lock lock{world().mutex};
  return retain(object);
}

METAL_DOUBLE_EXPORT void objc_release(Id object) {
  const std::scoped_lock lock{world().mutex};
  release(object);
}

METAL_DOUBLE_EXPORT void* objc_autoreleasePoolPush() { return innermost = new Pool{innermost}; }

METAL_DOUBLE_EXPORT void objc_autoreleasePoolPop(void* token) {
  const std::scoped_lock lock{world().mutex};
  require(token == innermost, "pools are closed out of order, or on another thread");
  const std::unique_ptr<Pool> pool{std::exchange(innermost, innermost->outer)};
  for (Id object : pool->objects) release(object);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace imitation

Object::Object() { imitation::registry().live.insert(this); }

}  // namespace baton::metal
