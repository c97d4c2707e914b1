#include "baton/map.hpp"

#include <unordered_map>

#include "core/hash.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "ops/apply.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/narrow_scalars.hpp"
#include "problem/slots.hpp"

namespace baton {

using detail::Elements;

/// One of three things: a call if `function` is set, an input if `position` >= 0, or else `number`.
struct Elements::Node {
  const Function* function = nullptr;
  std::vector<Element> arguments;
  int position = -1;
  Scalar number;
  int depth = 0;
};

namespace {

/// Bounds the recursion here and in every back end.
constexpr int most_functions = 1000;

/// An Element as straight-line code. Its first `max_scalars` numbers become scalar arguments, so that new values need
/// no new kernel.
struct Formula {
  struct Line {
    const Function* function = nullptr;
    std::vector<int> arguments;
    int position = -1;
    Scalar number;
    int scalar = -1;
  };

  std::string key;
  std::vector<Line> lines;
  std::vector<Scalar> scalars;

  SymLowered lower(SymOperands operands) const;
};

int add_lines(const Element& element, Formula& formula, std::unordered_map<const void*, int>& known) {
  const Elements::Node& node = Elements::node_of(element);
  if (const auto found = known.find(&node); found != known.end()) return found->second;
  Formula::Line line{node.function, {}, node.position, node.number};
  for (const Element& argument : node.arguments) line.arguments.push_back(add_lines(argument, formula, known));
  if (node.function == nullptr && node.position < 0 && formula.scalars.size() < max_scalars) {
    line.scalar = static_cast<int>(formula.scalars.size());
    formula.scalars.push_back(node.number);
  }
  const Scalar fixed = line.scalar < 0 ? node.number : Scalar{};
  formula.key += formatted("{}({}){} {} {:a} {};", node.function == nullptr ? "" : node.function->name,
                           joined(line.arguments), node.position, node.number.dtype(), fixed.real(), fixed.integer());
  formula.lines.push_back(std::move(line));
  return known[&node] = static_cast<int>(formula.lines.size()) - 1;
}

/// Each line is lowered as the op of that name would be, so dtypes promote in the same way.
SymLowered Formula::lower(SymOperands operands) const {
  struct Computed {
    Expr value;
    SymOperand like;
  };
  SymLowered whole = lower::start_map("map", operands);
  std::vector<Computed> inputs;
  for (const SymOperand& operand : operands)
    inputs.push_back({add_broadcast_input(whole.problem, operand, operand.dtype), operand});
  std::vector<Computed> computed(lines.size());
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Line& line = lines[i];
    if (line.position >= std::ssize(inputs)) fail("map: an Element belongs to another map");
    if (line.position >= 0) computed[i] = inputs[line.position];
    if (line.function == nullptr) continue;
    lower::Elementwise op{.function = line.function};
    std::vector<SymOperand> likes;
    std::vector<Expr> values;
    std::vector<const Line*> numbers;
    for (std::size_t position = 0; position < line.arguments.size(); ++position) {
      const int argument = line.arguments[position];
      if (lines[argument].function == nullptr && lines[argument].position < 0) {
        op.argument_kinds.at(position) =
            lower::argument_kind_of(numbers.emplace_back(&lines[argument])->number.dtype());
      } else {
        likes.push_back(computed[argument].like);
        values.push_back(computed[argument].value);
      }
    }
    const SymLowered part = op.lower(likes);
    std::vector<Scalar> given;
    std::ranges::transform(numbers, std::back_inserter(given), &Line::number);
    NarrowScalars{part.problem}.check(line.function->name, given);
    const Expr value = rewrite(part.problem.outputs.front().value, [&](const Expr& node) -> std::optional<Expr> {
      if (node.op() == Op::read) return values[node.slot()];
      if (node.op() != Op::scalar) return std::nullopt;
      const Line& number = *numbers[node.slot()];
      return number.scalar >= 0 ? with_slot(node, number.scalar) : Expr::constant(number.number, node.dtype());
    });
    computed[i] = {is_16_bit(part.result.dtype) ? value : cast(value, part.result.dtype), part.result};
  }
  if (lines.back().function == nullptr && lines.back().position < 0)
    fail("map: the function must use one of its arguments");
  lower::finish_map(whole, computed.back().value, computed.back().like.dtype);
  return whole;
}

}  // namespace

Element Elements::number(Scalar number) { return Element{std::make_shared<Node>(Node{.number = number})}; }

Element Elements::input(int position) { return Element{std::make_shared<Node>(Node{.position = position})}; }

Element Elements::call(std::string_view function, std::vector<Element> arguments) {
  const Function& named = function_named(function);
  if (std::ssize(arguments) != named.arity)
    fail("{}: takes {} arguments, but got {}", function, named.arity, arguments.size());
  int depth = 0;
  for (const Element& argument : arguments) depth = std::max(depth, node_of(argument).depth + 1);
  if (depth > most_functions) fail<Unsupported>("map: the function nests more than {} calls", most_functions);
  return Element{std::make_shared<Node>(Node{.function = &named, .arguments = std::move(arguments), .depth = depth})};
}

const Elements::Node& Elements::node_of(const Element& element) { return *element.node_; }

Tensor Elements::map(const Element& result, std::span<const Tensor> inputs, const CallOptions& call) {
  if (inputs.empty() || inputs.size() > max_op_inputs)
    fail("map: takes 1 to {} tensors, but got {}", max_op_inputs, inputs.size());
  Formula formula;
  std::unordered_map<const void*, int> known;
  add_lines(result, formula, known);
  formula.key = digest(formula.key);
  Inputs tensors;
  for (const Tensor& input : inputs) tensors.add(input);
  return apply("map", formula, tensors, call, formula.scalars);
}

}  // namespace baton
