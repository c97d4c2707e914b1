// The table in api.inc, as objects to call: `api::commit(command_buffer)`.
#pragma once

#include "metal/runtime/objc.hpp"

namespace baton::metal {

/// MTLSize.
struct Size {
  Uint width = 1;
  Uint height = 1;
  Uint depth = 1;
};

/// NSRange.
struct Range {
  Uint location = 0;
  Uint length = 0;
};

/// NSOperatingSystemVersion.
struct Version {
  Int major = 0;
  Int minor = 0;
  Int patch = 0;
};

using MpsType = std::uint32_t;
using NoBlock = struct ClosureBlock*;  ///< A block parameter, which is always nil.

/// Opens one of the system's frameworks for good, which also makes its classes known, and returns `symbol` unless that
/// is null. Throws DeviceError.
void* open_framework(const char* name, const char* symbol = nullptr);

template <class Signature>
struct FrameworkFunction;

template <class Result, class... Parameters>
struct FrameworkFunction<Result(Parameters...)> {
  const char* framework;
  const char* symbol;

  Result operator()(Parameters... arguments) const {
    const auto function = reinterpret_cast<Raw<Result> (*)(Parameters...)>(open_framework(framework, symbol));
    if constexpr (std::is_same_v<Result, Ref>) {
      return Ref::adopt(function(arguments...));
    } else {
      return function(arguments...);
    }
  }
};

namespace api {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.
#define CALL(Kind, name, receiver, selector, since, ...) inline const Kind<__VA_ARGS__> name{receiver, selector, since};
#define FUNCTION(name, framework, symbol, ...) inline constexpr FrameworkFunction<__VA_ARGS__> name{framework, symbol};
#define CONSTANT(Type, name, apple_name, value) inline constexpr Type name = value;
// NOLINTEND(bugprone-macro-parentheses)
#include "metal/runtime/api.inc"
#undef CALL
#undef FUNCTION
#undef CONSTANT

}  // namespace api
}  // namespace baton::metal
