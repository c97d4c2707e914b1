// The members of Graph that add a node which is no op.
#include <algorithm>

#include "core/text.hpp"
#include "graph/recording/graph_editor.hpp"
#include "ops/kernel_call.hpp"

namespace baton {
namespace {

using Values = std::vector<Value>;

/// The first `bytes` of `value`, as a row of u8.
Value as_bytes(const Value& value, int64_t bytes, std::string_view what) {
  if (!is_row_major(value))
    fail("{} has gaps or is not row-major: it is {} with strides {}", what, value.shape, value.strides);
  const SymInt size = element_count(value.shape) * size_of(value.dtype);
  if (bytes < 0 || bytes > size) fail("{} has {} bytes, but the range has {}", what, size, bytes);
  return {{symbolic(row_major({bytes})), DType::u8}, value.ref};
}

/// Recording can't try every path through a whole graph. The caller may have computed with the sizes that it showed, so
/// a run in which they differ is refused.
void check_shown_shape(const RecordedGraph& part, std::size_t output, const Dims& shown, const Value& result) {
  const auto agrees = [](int64_t expected, SymInt size) { return expected < 0 || size == expected; };
  if (std::ranges::equal(shown, result.shape, agrees)) return;
  fail("add_graph: output {} of graph {} was recorded as {}, but is {} for these inputs",
       in_quotes(part.outputs[output].name), in_quotes(part.name), shown, result.shape);
}

}  // namespace

Bytes::Bytes(const Buffer& buffer, int64_t offset)
    : tensor(
          offset >= 0 && offset <= buffer.size()
              ? Tensor{buffer, DType::u8, {buffer.size() - offset}, std::nullopt, offset}
              : throw InvalidArgument{formatted("offset {} is outside a buffer of {} bytes", offset, buffer.size())}) {}

Tensor Graph::constant(const Tensor& tensor) {
  if (tensor.is_recorded()) fail("graph {}: a constant needs data, but this tensor is a graph's", in_quotes(name()));
  return editor_->add_constant(tensor);
}

Tensor Graph::tensor(const Tensor& real) {
  if (real.is_recorded()) fail("graph {}: tensor() needs data, but this tensor is a graph's", in_quotes(name()));
  return editor_->add_tensor(real);
}

Tensor Graph::scratch(const Dims& shape, DType dtype) {
  element_count(shape);
  const Trace trace = [=](Builder& builder, std::span<const Value>) { return Values{builder.scratch(shape, dtype)}; };
  return editor_->add({.name = "scratch", .kind = NodeKind::tensor, .trace = trace, .gives_writable = true})
      .results.front();
}

Tensors Graph::add_graph(const Graph& part, const Tensors& inputs) {
  const std::shared_ptr<const RecordedGraph> list = part.editor_->snapshot();
  if (part.device() != device() && list->is_tied_to_its_device()) {
    fail("add_graph: graph {} has kernels or tensors of {}, so it can't run on {}", in_quotes(part.name()),
         part.device(), device());
  }
  const std::vector<int> order = list->execution_order();
  const std::vector<const Tensor*> given = list->match(inputs, RecordedGraph::Recorded::allowed);
  GraphEditor::NodeSpec spec{.name = "graph",
                             .kind = NodeKind::graph,
                             .is_tied_to_its_device = list->is_tied_to_its_device(),
                             .write_listeners = list->write_listeners};
  std::vector<bool> is_given;
  for (const Tensor* tensor : given) {
    is_given.push_back(tensor != nullptr);
    if (tensor != nullptr) spec.tensors.push_back(*tensor);
  }
  const auto shown_shapes = std::make_shared<std::vector<Dims>>();
  spec.trace = [list, order, is_given, shown_shapes](Builder& builder, std::span<const Value> values) {
    Values arguments;
    auto next = values.begin();
    for (const bool is_present : is_given) arguments.push_back(is_present ? *next++ : Value{});
    Values results;
    list->check_sizes(arguments);
    builder.nested([&] { results = list->trace(builder, arguments, order); });
    for (std::size_t i = 0; i < shown_shapes->size(); ++i) check_shown_shape(*list, i, (*shown_shapes)[i], results[i]);
    for (Value& result : results) result = builder.as_of_now(result);
    return results;
  };
  std::vector<Tensor> results;
  try {
    results = editor_->add(std::move(spec)).results;
  } catch (const NeedsValues& need) {
    if (list->routine) {
      fail<Unsupported>("add_graph: data decides a shape or a branch in model {}, so run it by itself: {}",
                        in_quotes(part.name()), need.what());
    }
    fail<Unsupported>("add_graph: the values of an input decide a shape in graph {}. Give that input as a constant",
                      in_quotes(part.name()));
  }
  Tensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    shown_shapes->push_back(results[i].shape());
    outputs.emplace(list->outputs[i].name, results[i]);
  }
  return outputs;
}

std::string Graph::add_kernel(const Kernel& kernel, const Grid& groups, const Grid& threads_per_group,
                              const std::vector<KernelArgument>& arguments, const NodeIds& dependencies) {
  if (kernel.device() != device()) {
    fail("kernel {} is for {}, but graph {} runs on {}", in_quotes(kernel.name()), kernel.device(), in_quotes(name()),
         device());
  }
  const KernelCall call{kernel, groups, threads_per_group, arguments};
  GraphEditor::NodeSpec spec{
      .name = kernel.name(), .kind = NodeKind::kernel, .dependencies = dependencies, .is_tied_to_its_device = true};
  Command command{.kind = Command::Kind::kernel, .kernel = call.launcher, .parameters = call.parameters};
  const auto read_count = std::ranges::count(call.tensors, false, &KernelArgument::is_written);
  std::vector<bool> is_recorded;
  for (const KernelArgument* argument : call.tensors) {
    const auto place = std::ssize(spec.tensors);
    const auto written = std::ssize(spec.written);
    command.operand_slots.push_back(static_cast<int>(argument->is_written ? read_count + written : place - written));
    if (argument->is_written) spec.written.push_back(static_cast<int>(place));
    spec.tensors.push_back(*argument->tensor);
    is_recorded.push_back(argument->tensor->is_recorded());
  }
  spec.trace = [command, is_recorded, read_count,
                scalars = std::vector<SymScalar>(call.scalars.begin(), call.scalars.end())](
                   Builder& builder, std::span<const Value> values) {
    Values read;
    Values written;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (command.operand_slots[i] >= read_count) {
        if (is_recorded[i] && !is_row_major(values[i])) {
          fail(
              "add_kernel: a graph's tensor that a kernel writes must be row-major, but this one is {} with strides {}",
              values[i].shape, values[i].strides);
        }
        written.push_back(values[i]);
      } else {
        read.push_back(is_recorded[i] ? builder.view(values[i], views::contiguous()) : values[i]);
      }
    }
    builder.add_command("kernel", command, read, written, scalars);
    return Values{};
  };
  return editor_->add(std::move(spec)).id;
}

std::string Graph::add_copy(const Bytes& source, const Bytes& destination, int64_t bytes, const NodeIds& dependencies) {
  const Trace trace = [bytes, is_recorded = source.tensor.is_recorded()](Builder& builder,
                                                                         std::span<const Value> values) {
    const Value from =
        as_bytes(is_recorded ? builder.view(values[0], views::contiguous()) : values[0], bytes, "add_copy: the source");
    builder.copy_bytes(from, as_bytes(values[1], bytes, "add_copy: the destination"));
    return Values{};
  };
  return editor_->add({"copy", NodeKind::copy, {source.tensor, destination.tensor}, {1}, trace, dependencies}).id;
}

std::string Graph::add_fill(const Bytes& destination, std::uint8_t byte, int64_t bytes, const NodeIds& dependencies) {
  const Trace trace = [=](Builder& builder, std::span<const Value> values) {
    const Value row = as_bytes(values[0], bytes, "add_fill: the destination");
    builder.add_command("fill", {.kind = Command::Kind::fill}, {}, {&row, 1}, {byte});
    return Values{};
  };
  return editor_->add({"fill", NodeKind::fill, {destination.tensor}, {0}, trace, dependencies}).id;
}

std::string Graph::add_barrier(const NodeIds& dependencies) {
  const Trace trace = [](Builder& builder, std::span<const Value>) {
    builder.add_command("barrier", {.kind = Command::Kind::barrier});
    return Values{};
  };
  return editor_->add({"barrier", NodeKind::barrier, {}, {}, trace, dependencies}).id;
}

}  // namespace baton
