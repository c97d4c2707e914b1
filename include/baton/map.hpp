// Portable custom kernels: an elementwise function, written once as a lambda.
#pragma once

#include <array>
#include <concepts>
#include <memory>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "baton/routing.hpp"

#pragma GCC visibility push(default)
namespace baton {

class Element;

/// Implementation details of the templates in these headers. They may change in any release.
namespace detail {

struct Elements {
  struct Node;

  static Element number(Scalar number);
  static Element input(int position);
  static Element call(std::string_view function, std::vector<Element> arguments);
  static Tensor map(const Element& result, std::span<const Tensor> inputs, const CallOptions& call);
  static const Node& node_of(const Element& element);
};

/// Elements and numbers, of which at least one is an Element.
template <class... Values>
concept HasElement = (std::same_as<Values, Element> || ...) && (std::convertible_to<Values, Element> && ...);

}  // namespace detail

/// Stands for one element inside the lambda of `map`. It has no value to branch on: use `where`.
class Element {
 public:
  template <std::convertible_to<Scalar> Number>
  Element(Number number) : Element(detail::Elements::number(number)) {}

 private:
  friend detail::Elements;
  explicit Element(std::shared_ptr<const detail::Elements::Node> node) : node_(std::move(node)) {}

  std::shared_ptr<const detail::Elements::Node> node_;
};

/// `function` takes an Element for each tensor, and computes one with the operators and functions of elementwise.hpp.
/// That runs as one kernel on any device, and in a graph fuses with its neighbours. The tensors broadcast.
///
///     map([](auto p, auto q) { return sigmoid(p * 1.5 + q); }, p, q)
template <class Function, std::same_as<Tensor>... Inputs>
Tensor map(const CallOptions& call, const Function& function, const Inputs&... inputs) {
  int position = 0;
  const std::array elements{(static_cast<void>(inputs), detail::Elements::input(position++))...};
  return detail::Elements::map(std::apply(function, elements), std::array{inputs...}, call);
}

template <class Function, std::same_as<Tensor>... Inputs>
Tensor map(const Function& function, const Inputs&... inputs) {
  return map(CallOptions{}, function, inputs...);
}

}  // namespace baton
#pragma GCC visibility pop
