// Objective-C from plain C++: typed message sends and owned references, over a runtime that is opened at first use.
#pragma once

#include <atomic>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace baton::metal {

struct Object;
using Id = Object*;
using Selector = const struct SelectorName*;
using Int = std::int64_t;    ///< NSInteger.
using Uint = std::uint64_t;  ///< NSUInteger.

struct Runtime {
  void (*send)();
  void (*send_for_struct)();
  Selector (*selector_named)(const char*);
  Id (*class_named)(const char*);
  Id (*allocate)(Id);
  Id (*retain)(Id);
  void (*release)(Id);
  void* (*push_pool)();
  void (*pop_pool)(void*);
};

/// Throws DeviceError on a system that has none.
const Runtime& runtime();

/// Throws DeviceError if no open framework has it.
Id class_named(const char* name);

/// One reference to an object, or to nil.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : Ref(retain(other)) {}
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref();

  /// Takes over the reference that a "new", "init" or "Copy" call returned.
  static Ref adopt(Id object) { return Ref{object}; }
  static Ref retain(Id object) { return Ref{object == nullptr ? nullptr : runtime().retain(object)}; }

  operator Id() const { return object_; }

 private:
  explicit Ref(Id object) : object_(object) {}

  Id object_ = nullptr;
};

/// The user's threads may have no autorelease pool, so each entry point into Metal opens one.
class AutoreleasePool {
 public:
  AutoreleasePool() : token_(runtime().push_pool()) {}
  AutoreleasePool(const AutoreleasePool&) = delete;
  AutoreleasePool& operator=(const AutoreleasePool&) = delete;
  ~AutoreleasePool() { runtime().pop_pool(token_); }

 private:
  void* token_;
};

/// What a call really returns, where its signature says that the caller owns the result.
template <class Result>
using Raw = std::conditional_t<std::is_same_v<Result, Ref>, Id, Result>;

template <class Signature>
struct Method;

template <class Result, class... Parameters>
struct Method<Result(Parameters...)> {
  const char* receiver;
  const char* name;
  int since;  ///< The oldest macOS on which we send it.
  mutable std::atomic<Selector> selector{};

  Result operator()(Id self, Parameters... arguments) const {
    if (selector == nullptr) selector = runtime().selector_named(name);
    const auto entry = std::is_class_v<Raw<Result>> ? runtime().send_for_struct : runtime().send;
    const auto send = reinterpret_cast<Raw<Result> (*)(Id, Selector, Parameters...)>(entry);
    if constexpr (std::is_same_v<Result, Ref>) {
      return Ref::adopt(send(self, selector, arguments...));
    } else {
      return send(self, selector, arguments...);
    }
  }
};

template <class Signature>
struct ClassMethod;

template <class Result, class... Parameters>
struct ClassMethod<Result(Parameters...)> {
  Method<Result(Parameters...)> method;

  Result operator()(Parameters... arguments) const { return method(class_named(method.receiver), arguments...); }
};

/// Allocates an object, and initialises it.
template <class Signature>
struct Constructor;

template <class... Parameters>
struct Constructor<Ref(Parameters...)> {
  Method<Ref(Parameters...)> method;

  Ref operator()(Parameters... arguments) const {
    return method(runtime().allocate(class_named(method.receiver)), arguments...);
  }
};

}  // namespace baton::metal
