// If, Loop and Scan, for conditions and trip counts that are known at trace time. A branch is inlined and a loop is
// unrolled, so the graph that runs has no control flow.
#include <algorithm>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"

namespace baton::onnx {
namespace {

/// Each iteration adds a copy of the body to the graph, so a long loop would take far longer to compile than to run.
constexpr int64_t most_iterations = 256;

[[noreturn]] void refuse_long_loop() {
  fail<Unsupported>("a loop of more than {} iterations. Baton unrolls loops", most_iterations);
}

/// The only element of `value`, which must have `dtype`.
SymInt known_control(const Call& call, const Value& value, DType dtype, std::string_view subject) {
  if (!value.is_present()) fail("{} is missing", subject);
  if (value.dtype != dtype) fail<InvalidType>("{} is {}, but must be {}", subject, value.dtype, dtype);
  if (element_count(value.shape) != 1) fail("{} is {}, but must have one element", subject, value.shape);
  return call.known_elements(value, formatted("{} decides the control flow", subject)).front().word();
}

bool known_condition(const Call& call, const Value& condition) {
  return known_control(call, condition, DType::boolean, "the condition") != 0;
}

void check_output_count(const Call& call, const Body& body, std::size_t hidden, std::size_t least) {
  if (body.outputs.size() < hidden + std::max(least, call.node().outputs.size()))
    fail("its body has too few outputs: {}", body.outputs.size());
}

Items import_if(const FlowCall& call) {
  const Body& branch = call.body(known_condition(call, call.input(0)) ? "then_branch" : "else_branch");
  check_output_count(call, branch, 0, 0);
  return call.run(branch, {});
}

/// Appends the body's last outputs, which are its scan outputs, to their lists.
void collect_scan_outputs(const Body& body, const Items& outputs, std::vector<Values>& lists) {
  const std::size_t first = outputs.size() - lists.size();
  for (std::size_t i = 0; i < lists.size(); ++i) {
    lists[i].push_back(tensor_in(outputs[first + i], body.outputs[first + i].name));
    if (!lists[i].back().is_present()) fail("scan output {} is missing", i);
  }
}

/// The scan output of a Loop that never ran. As in ONNX Runtime, it has the declared shape, with 0 for each free axis.
Value empty_scan_output(const Call& call, const Body& body, const Port& port) {
  if (body.untyped_outputs.contains(port.name))
    fail<Unsupported>("a loop of no iterations whose body declares no dtype for {}", in_quotes(port.name));
  SymDims shape{0};
  for (const Extent& extent : port.shape) shape.push_back(std::max<int64_t>(extent.size, 0));
  return call.broadcast(call.number(0, port.dtype), shape);
}

/// The node takes (trip count, condition, state...). Its body maps (iteration, condition, state...) to (condition,
/// state..., scan outputs...).
Items import_loop(const FlowCall& call) {
  const Body& body = call.body("body");
  if (call.items().size() < 2) fail("it needs places for a trip count and a condition");
  Items state(call.items().begin() + 2, call.items().end());
  check_output_count(call, body, 1, state.size());
  std::optional<SymInt> trip_count;
  if (is_present(call.items()[0])) trip_count = known_control(call, call.input(0), DType::i64, "the trip count");
  Value condition = is_present(call.items()[1]) ? call.input(1) : call.number(1, DType::boolean);

  std::vector<Values> lists(body.outputs.size() - 1 - state.size());
  for (int64_t iteration = 0; (!trip_count || iteration < *trip_count) && known_condition(call, condition);
       ++iteration) {
    if (iteration == most_iterations) refuse_long_loop();
    Items inputs{call.size_scalar(iteration), condition};
    inputs.insert(inputs.end(), state.begin(), state.end());
    const Items outputs = call.run(body, inputs);
    condition = tensor_in(outputs.front(), body.outputs.front().name);
    std::copy_n(outputs.begin() + 1, state.size(), state.begin());
    collect_scan_outputs(body, outputs, lists);
  }
  for (const Values& list : lists)
    state.emplace_back(list.empty() ? empty_scan_output(call, body, body.outputs[1 + state.size()])
                                    : call.stack(list, 0));
  return state;
}

/// One of Scan's lists of axes or directions, whose default is all zeros.
std::vector<int64_t> scan_setting(const Call& call, std::string_view attribute, std::size_t count) {
  std::vector<int64_t> values = call.integers(attribute).value_or(std::vector<int64_t>(count));
  if (values.size() != count) fail("{} has {} values, but needs {}", attribute, values.size(), count);
  return values;
}

/// The inputs from `first` on, each with its scanned axis moved to the front and running in the scan's direction.
Values scanned_inputs(const Call& call, std::size_t first, std::size_t count) {
  const std::vector<int64_t> axes = scan_setting(call, "scan_input_axes", count);
  const std::vector<int64_t> directions = scan_setting(call, "scan_input_directions", count);
  Values inputs;
  for (std::size_t i = 0; i < count; ++i) {
    const Value& input = call.input(first + i);
    const int axis = checked_axis("scan", axes[i], input.shape);
    Dims order = identity_axes(input.rank());
    order.erase(axis);
    order.insert(0, axis);
    const View directed = views::slice(0, std::nullopt, std::nullopt, directions[i] == 0 ? 1 : -1);
    inputs.push_back(call.builder().view(call.permute(input, order), directed));
    if (inputs[i].shape[0] != inputs[0].shape[0])
      fail("the scanned axes have sizes {} and {}", inputs[0].shape[0], inputs[i].shape[0]);
  }
  return inputs;
}

/// The node takes (state..., scan inputs...). Its body maps (state..., slices...) to (state..., scan outputs...).
Items import_scan(const FlowCall& call) {
  if (call.opset() < 9) fail<Unsupported>("the batched Scan of opset 8");
  const Body& body = call.body("body");
  const int64_t scanned_count = call.integer("num_scan_inputs");
  if (scanned_count < 1 || scanned_count > std::ssize(call.items()))
    fail("num_scan_inputs is {}, but it has {} inputs", scanned_count, call.items().size());
  Items state(call.items().begin(), call.items().end() - scanned_count);
  check_output_count(call, body, 0, state.size());
  const Values scanned = scanned_inputs(call, state.size(), scanned_count);
  const int64_t length = scanned.front().shape[0].pinned();
  if (length > most_iterations) refuse_long_loop();

  // An empty scan traces its body once, on zeros, only to learn the shapes of its outputs.
  std::vector<Values> lists(body.outputs.size() - state.size());
  for (int64_t iteration = 0; iteration < std::max<int64_t>(length, lists.empty() ? 0 : 1); ++iteration) {
    Items inputs = state;
    for (const Value& input : scanned) {
      inputs.emplace_back(length > 0 ? call.select(input, 0, iteration)
                                     : call.broadcast(call.number(0, input.dtype), input.shape.slice(1, input.rank())));
    }
    const Items outputs = call.run(body, inputs);
    if (length > 0) std::copy_n(outputs.begin(), state.size(), state.begin());
    collect_scan_outputs(body, outputs, lists);
  }
  const std::vector<int64_t> axes = scan_setting(call, "scan_output_axes", lists.size());
  const std::vector<int64_t> directions = scan_setting(call, "scan_output_directions", lists.size());
  for (std::size_t i = 0; i < lists.size(); ++i) {
    if (directions[i] != 0) std::ranges::reverse(lists[i]);
    state.emplace_back(call.slice(call.stack(lists[i], axes[i]), axes[i], 0, length));
  }
  return state;
}

constexpr auto control_flow_table = std::to_array<Operator>({
    {"If", "else_branch then_branch", nullptr, import_if},
    {"Loop", "body", nullptr, import_loop},
    {"Scan",
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     nullptr, import_scan},
});

}  // namespace

std::span<const Operator> control_flow_operators() { return control_flow_table; }

}  // namespace baton::onnx
