#include "graph/executable.hpp"

#include <algorithm>
#include <list>

#include "core/text.hpp"
#include "routing/eager.hpp"
#include "routing/transfer.hpp"

namespace baton {
namespace {

std::optional<Operand> fixed_operand(const Port& port) {
  if (!port.has_rank) return std::nullopt;
  Dims shape;
  for (const Extent& extent : port.shape) {
    if (extent.size < 0) return std::nullopt;
    shape.push_back(extent.size);
  }
  return Operand{row_major(shape), port.dtype};
}

std::string key_of(std::span<const std::optional<Operand>> operands) {
  std::string key;
  const auto add = [&](int64_t number) { key.append(reinterpret_cast<const char*>(&number), sizeof number); };
  for (const std::optional<Operand>& operand : operands) {
    add(operand ? operand->alignment + (operand->rank() << 8) : 0);
    for (int axis = 0; operand && axis < operand->rank(); ++axis) {
      add(operand->shape[axis]);
      add(operand->shape[axis] == 1 ? 0 : operand->strides[axis]);
    }
  }
  return key;
}

bool is_on_host(const Tensor* tensor) { return tensor == nullptr || Inside::state(tensor->device()).is_host(); }

}  // namespace

std::vector<const Tensor*> Definition::match(const Tensors& given) const {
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
    if (tensor->is_recorded()) fail("{}: input {} belongs to a graph, and has no data", label(), in_quotes(port.name));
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

Program Definition::program_for(std::span<const std::optional<Operand>> operands) const {
  Builder builder;
  std::vector<Value> values;
  for (int i = 0; i < std::ssize(operands); ++i)
    values.push_back(operands[i] ? builder.input(i, *operands[i]) : Value{});
  const std::vector<Value> results = trace(builder, values);
  for (std::size_t i = 0; i < results.size(); ++i) {
    builder.set_name(outputs[i].name);
    builder.output(results[i]);
  }
  return std::move(builder).finish();
}

Executable::Executable(Definition definition, std::shared_ptr<Workshop> workshop)
    : definition_(std::move(definition)), workshop_(std::move(workshop)) {
  std::vector<std::optional<Operand>> operands;
  for (const Port& port : definition_.inputs) {
    operands.push_back(port.is_optional ? std::nullopt : fixed_operand(port));
    if (!port.is_optional && !operands.back()) return;
  }
  instance_for(operands, nullptr);
}

std::shared_ptr<Instance> Executable::instance_for(std::span<const std::optional<Operand>> operands,
                                                   const StreamState* stream) {
  return instances_.get(key_of(operands), [&] {
    const bool may_measure = stream == nullptr || !stream->queue().is_capturing();
    return std::make_shared<Instance>(workshop_, definition_.program_for(operands), static_cast<int>(operands.size()),
                                      may_measure);
  });
}

void Executable::check_out(const Tensors& out, const Instance& instance) const {
  for (const auto& [name, tensor] : out) {
    const auto label = [&, &key = name] {
      return formatted("graph {}: out {}", in_quotes(definition_.name), in_quotes(key));
    };
    const auto port = std::ranges::find(definition_.outputs, name, &Port::name);
    if (port == definition_.outputs.end())
      fail("{} is no output. It gives {}", label(), joined(definition_.outputs, "; "));
    const Operand& result = instance.outputs()[port - definition_.outputs.begin()];
    if (tensor.is_recorded() || tensor.is_read_only()) fail("{} can't be written", label());
    if (tensor.dtype() != result.dtype)
      fail<InvalidType>("{} is {}, but the result is {}", label(), tensor.dtype(), result.dtype);
    if (tensor.shape() != result.shape) fail("{} is {}, but the result is {}", label(), tensor.shape(), result.shape);
    if (may_overlap_itself(layout_of(tensor)))
      fail("{} overlaps itself: its strides are {}", label(), tensor.strides());
  }
}

Tensors Executable::enqueue(const Tensors& inputs, const RunOptions& options) {
  const Device& device = workshop_->router.device();
  const Stream* named_stream = options.stream ? &*options.stream : nullptr;
  StreamState& stream = stream_on(device, named_stream, "run");
  std::vector<const Tensor*> ends = definition_.match(inputs);
  const bool is_host_data = !inputs.empty() && std::ranges::all_of(ends, is_on_host);

  std::list<Tensor> copies;
  std::vector<std::optional<Operand>> operands;
  operands.reserve(ends.size());
  for (const Tensor*& input : ends) {
    if (input != nullptr && input->device() != device)
      input = &copies.emplace_back(moved_to(*input, device, named_stream));
    operands.push_back(input == nullptr ? std::nullopt : std::optional{operand_of(*input)});
  }
  const std::shared_ptr<Instance> instance = instance_for(operands, &stream);
  check_out(options.out, *instance);
  for (const Tensor*& input : ends) {
    if (input != nullptr && instance->written().overlaps(range_of(*input))) {
      fail("graph {}: an input lies in a tensor that the graph writes. Pass a copy of it", in_quotes(definition_.name));
    }
  }

  const auto can_write_to = [&](const Tensor& out) {
    if (out.device() != device || !out.is_contiguous() || alignment_of(Inside::address(out)) < full_alignment)
      return false;
    const ByteRange range = range_of(out);
    const auto overlaps = [&](const Tensor* end) { return end != nullptr && range_of(*end).overlaps(range); };
    return !instance->touched().overlaps(range) && std::ranges::none_of(ends, overlaps);
  };
  Tensors results;
  for (std::size_t i = 0; i < definition_.outputs.size(); ++i) {
    const std::string& name = definition_.outputs[i].name;
    const Operand& result = instance->outputs()[i];
    const auto out = options.out.find(name);
    const bool is_direct = out != options.out.end() && can_write_to(out->second);
    ends.push_back(&results.emplace(name, is_direct ? out->second : Tensor::empty(result.shape, result.dtype, device))
                        .first->second);
  }
  instance->launch(ends, stream);

  for (auto& [name, result] : results) {
    const auto out = options.out.find(name);
    if (out == options.out.end()) {
      if (is_host_data && device != Device::cpu()) result = moved_to(result, Device::cpu(), named_stream);
    } else if (out->second.device() != device || Inside::address(out->second) != Inside::address(result)) {
      Submission{stream}.use_scratch(result.buffer());
      copy_anywhere(result, out->second, named_stream);
      result = out->second;
    }
  }
  return results;
}

GraphExplanation Executable::explain(const Tensors& inputs) {
  Tensors complete = inputs;
  for (const Port& port : definition_.inputs) {
    const std::optional<Operand> operand = fixed_operand(port);
    if (port.is_optional || !operand) continue;
    complete.try_emplace(port.name, Inside::tensor_over(Buffer{workshop_->router.device(), 0}, port.dtype, *operand));
  }
  std::vector<std::optional<Operand>> operands;
  for (const Tensor* input : definition_.match(complete)) {
    operands.emplace_back();
    if (input != nullptr)
      operands.back() = input->device() == workshop_->router.device() ? operand_of(*input) : moved_operand(*input);
  }
  return instance_for(operands, nullptr)->explain();
}

}  // namespace baton
