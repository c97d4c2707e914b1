// The imitation's objects, and how their methods are attached to the entries of the back end's table.
#pragma once

#include <functional>
#include <mutex>
#include <string_view>
#include <typeindex>

#include "metal/double/double.hpp"
#include "metal/runtime/api.hpp"

#define METAL_DOUBLE_EXPORT extern "C" __attribute__((visibility("default")))

namespace baton::metal {

struct Object {
  Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  int references = 1;
};

namespace imitation {

[[noreturn]] void violation(std::string_view rule);
inline void require(bool holds, std::string_view rule) {
  if (!holds) violation(rule);
}

struct World {
  std::recursive_mutex mutex;  ///< Held throughout every call, the GPU's work included.
  Machine machine;
  Faults faults;
  Counts counts;
  Compilation last_compilation;
};
World& world();

void require_alive(Id object);
Id retain(Id object);
void release(Id object);
Id autorelease(Id object);

template <class Class>
Class& as(Id object) {
  require_alive(object);
  auto* typed = dynamic_cast<Class*>(object);
  if (typed == nullptr) violation(std::string{"an argument is not a "} + typeid(Class).name());
  return *typed;
}

/// A reference that one object holds to another.
template <class Class = Object>
class Held {
 public:
  Held() = default;
  Held(Id object) : object_(&as<Class>(object)) { retain(object_); }
  Held(const Held& other) : object_(other.object_) { retain(object_); }
  Held& operator=(Held other) {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Held() { release(object_); }

  Class* operator->() const { return object_; }
  operator Class*() const { return object_; }

 private:
  Class* object_ = nullptr;
};

/// A new object, which the pool owns.
template <class Class>
Class& temporary() {
  return as<Class>(autorelease(new Class));
}

struct String : Object {
  std::string text;
};
struct Number : Object {
  Int value = 0;
};
struct Array : Object {
  std::vector<Held<>> items;
};
struct Dictionary : Object {
  std::map<Id, Held<>> values;
};
struct Failure : Object {
  Int code = 0;
  std::string text;
};

Id make_string(std::string text);
Id make_failure(Int code, std::string text);

using Implementation = void (*)();
void add_method(std::type_index receiver, const char* selector, int since, Implementation implementation);
void add_class(const char* name, const char* selector, Implementation implementation, Id (*allocate)() = nullptr);

/// `Body` is a lambda without captures. Since it is called with the table's own types, it can't disagree with them.
template <class Class, class Result, class... Parameters, class Body>
void implement(const Method<Result(Parameters...)>& method, Body /*body*/) {
  const auto call = [](Id self, Selector, Parameters... arguments) -> Raw<Result> {
    const std::scoped_lock lock{world().mutex};
    return Body{}(as<Class>(self), arguments...);
  };
  add_method(typeid(Class), method.name, method.since, reinterpret_cast<Implementation>(+call));
}

template <class Result, class... Parameters, class Body>
void implement(const ClassMethod<Result(Parameters...)>& entry, Body /*body*/) {
  const auto call = [](Id, Selector, Parameters... arguments) -> Result {
    const std::scoped_lock lock{world().mutex};
    return Body{}(arguments...);
  };
  add_class(entry.method.receiver, entry.method.name, reinterpret_cast<Implementation>(+call));
}

template <class Class, class... Parameters, class Body>
void implement(const Constructor<Ref(Parameters...)>& entry, Body /*body*/) {
  add_class(entry.method.receiver, nullptr, nullptr, []() -> Id { return new Class; });
  implement<Class>(entry.method, [](Class& self, Parameters... arguments) -> Id {
    Body{}(self, arguments...);
    return &self;
  });
}

void implement_foundation();
void implement_devices();
void implement_commands();
void implement_matrices();
void implement_graphs();

}  // namespace imitation
}  // namespace baton::metal
