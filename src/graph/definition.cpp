#include "graph/definition.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace baton {

std::vector<const Tensor*> Definition::match(const Tensors& given, Recorded recorded) const {
  const auto label = [&] { return "graph " + in_quotes(name); };
  for (const auto& [key, tensor] : given) {
    if (std::ranges::find(inputs, key, &Port::name) != inputs.end()) continue;
    fail("{} has no input {}. It takes {}", label(), in_quotes(key), inputs.empty() ? "none" : joined(inputs, "; "));
  }
  std::vector<const Tensor*> tensors;
  std::map<std::string_view, std::pair<int64_t, const Port*>> sizes;
  for (const Port& port : inputs) {
    const auto found = given.find(port.name);
    const Tensor* tensor = tensors.emplace_back(found == given.end() ? nullptr : &found->second);
    if (tensor == nullptr && port.is_optional) continue;
    if (tensor == nullptr)
      fail("{}: input {} is missing. It takes {}", label(), in_quotes(port.name), joined(inputs, "; "));
    if (tensor->is_recorded() && recorded == Recorded::refused)
      fail("{}: input {} belongs to a graph, and has no data", label(), in_quotes(port.name));
    if (tensor->dtype() != port.dtype) fail<InvalidType>("{} takes {}, but got {}", label(), port, tensor->dtype());
    if (!port.has_rank) continue;
    const auto fits = [](const Extent& extent, int64_t size) { return extent.size < 0 || extent.size == size; };
    if (!std::ranges::equal(port.shape, tensor->shape(), fits))
      fail("{} takes {}, but got {}", label(), port, tensor->shape());
    for (int axis = 0; axis < tensor->rank(); ++axis) {
      if (port.shape[axis].name.empty()) continue;
      const int64_t size = tensor->shape()[axis];
      const auto [first, owner] = sizes.try_emplace(port.shape[axis].name, size, &port).first->second;
      if (first == size) continue;
      fail("{}: axis {} is {} in input {}, but {} in input {}", label(), in_quotes(port.shape[axis].name), first,
           in_quotes(owner->name), size, in_quotes(port.name));
    }
  }
  return tensors;
}

Program Definition::program_for(std::span<const std::optional<Operand>> operands,
                                const std::map<int, Tensor>& values) const {
  Builder builder;
  std::vector<Value> given = builder.inputs(operands);
  for (const auto& [number, tensor] : values) given[number] = builder.constant(Snapshot::of(tensor));
  const std::vector<Value> results = trace(builder, given);
  for (std::size_t i = 0; i < results.size(); ++i) {
    builder.set_name(outputs[i].name);
    builder.output(results[i]);
  }
  return std::move(builder).finish();
}

}  // namespace baton
