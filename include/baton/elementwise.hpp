// Elementwise ops. Their arguments broadcast, and at least one is a tensor. See ops.hpp for what all ops share.
#pragma once

#include "baton/map.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// A tensor, a number or a size, valid for the duration of one call.
class Argument {
 public:
  Argument(const Tensor& tensor) : tensor_(&tensor) {}
  template <std::convertible_to<Scalar> Number>
  Argument(Number number) : number_(number) {}
  Argument(const Size& size)
      : owned_(size.fixed() ? nullptr : std::make_shared<Tensor>(to_tensor(size))),
        tensor_(owned_.get()),
        number_(size.fixed().value_or(0)) {}

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  Scalar number() const { return number_; }

 private:
  std::shared_ptr<const Tensor> owned_;
  const Tensor* tensor_ = nullptr;
  Scalar number_;
};

/// Applies an elementwise function by name, such as "relu". The functions below are shorthand for this one. Only their
/// names are stable: any other name that it accepts may be removed.
Tensor elementwise(std::string_view function, std::initializer_list<Argument> arguments, const CallOptions& call = {});

// Each function also takes the Elements of a `map`.
#define BATON_ON_ELEMENTS(name)                        \
  template <class... Values>                           \
    requires detail::HasElement<Values...>             \
  Element name(const Values&... values) {              \
    return detail::Elements::call(#name, {values...}); \
  }
#define BATON_UNARY(name) \
  BATON_ON_ELEMENTS(name) \
  inline Tensor name(const Tensor& x, const CallOptions& call = {}) { return elementwise(#name, {x}, call); }
#define BATON_BINARY(name)                                                                 \
  BATON_ON_ELEMENTS(name)                                                                  \
  inline Tensor name(const Argument& x, const Argument& y, const CallOptions& call = {}) { \
    return elementwise(#name, {x, y}, call);                                               \
  }

BATON_BINARY(add)
BATON_BINARY(subtract)
BATON_BINARY(multiply)
BATON_BINARY(divide)        // Integer arguments give f32.
BATON_BINARY(floor_divide)  // Rounds down, as Python's `//` does. An integer divided by 0 gives 0.
BATON_BINARY(remainder)     // With the divisor's sign.
BATON_BINARY(pow)
BATON_BINARY(minimum)  // This and `maximum` propagate NaN.
BATON_BINARY(maximum)
BATON_UNARY(negative)
BATON_UNARY(abs)
BATON_UNARY(sign)
BATON_UNARY(floor)
BATON_UNARY(ceil)
BATON_UNARY(round)  // Ties go to even.
BATON_UNARY(reciprocal)
BATON_UNARY(sqrt)
BATON_UNARY(rsqrt)
BATON_UNARY(exp)
BATON_UNARY(log)
BATON_UNARY(sin)
BATON_UNARY(cos)
BATON_UNARY(erf)

BATON_BINARY(equal)
BATON_BINARY(not_equal)
BATON_BINARY(less)
BATON_BINARY(less_equal)
BATON_BINARY(greater)
BATON_BINARY(greater_equal)
BATON_BINARY(logical_and)
BATON_BINARY(logical_or)
BATON_UNARY(logical_not)
BATON_BINARY(bitwise_and)  // These four take integers and bool.
BATON_BINARY(bitwise_or)
BATON_BINARY(bitwise_xor)
BATON_UNARY(bitwise_not)

BATON_UNARY(relu)  // Propagates NaN.
BATON_UNARY(sigmoid)
BATON_UNARY(tanh)
BATON_UNARY(silu)
BATON_UNARY(gelu)       // The exact form, with erf.
BATON_UNARY(gelu_tanh)  // PyTorch's approximate="tanh".
BATON_UNARY(softplus)
BATON_UNARY(hardsigmoid)
BATON_UNARY(hardswish)

BATON_ON_ELEMENTS(leaky_relu)
BATON_ON_ELEMENTS(elu)
BATON_ON_ELEMENTS(clamp)
BATON_ON_ELEMENTS(where)

#undef BATON_ON_ELEMENTS
#undef BATON_UNARY
#undef BATON_BINARY

inline Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01, const CallOptions& call = {}) {
  return elementwise("leaky_relu", {x, negative_slope}, call);
}

inline Tensor elu(const Tensor& x, double alpha = 1, const CallOptions& call = {}) {
  return elementwise("elu", {x, alpha}, call);
}

inline Tensor clamp(const Tensor& x, const Argument& low, const Argument& high, const CallOptions& call = {}) {
  return elementwise("clamp", {x, low, high}, call);
}

inline Tensor where(const Tensor& condition, const Argument& if_true, const Argument& if_false,
                    const CallOptions& call = {}) {
  return elementwise("where", {condition, if_true, if_false}, call);
}

namespace detail {
template <class Left, class Right>
concept HasTensor = (std::same_as<Left, Tensor> || std::same_as<Right, Tensor>) &&
                    std::convertible_to<Left, Argument> && std::convertible_to<Right, Argument>;
}  // namespace detail

#define BATON_OPERATOR(symbol, name)                                           \
  template <class Left, class Right>                                           \
    requires detail::HasTensor<Left, Right> || detail::HasElement<Left, Right> \
  auto operator symbol(const Left& x, const Right& y) {                        \
    return name(x, y);                                                         \
  }

BATON_OPERATOR(+, add)
BATON_OPERATOR(-, subtract)
BATON_OPERATOR(*, multiply)
BATON_OPERATOR(/, divide)
BATON_OPERATOR(&, bitwise_and)
BATON_OPERATOR(|, bitwise_or)
BATON_OPERATOR(^, bitwise_xor)

#undef BATON_OPERATOR

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Element operator-(const Element& x) { return negative(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_not(x); }
inline Element operator~(const Element& x) { return bitwise_not(x); }

}  // namespace baton
#pragma GCC visibility pop
