// If, Loop and Scan, for conditions and trip counts that are known at trace time. A branch is inlined and a loop is
// unrolled. Any other, and every operator whose result's shape depends on its data, is left to the interpreter
// (onnx/cutting), and is only traced where its model becomes a part of another graph.
#include <algorithm>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/subgraphs.hpp"

namespace baton::onnx {
namespace {

/// Each iteration adds a copy of the body to the graph, so a long loop would take far longer to compile than to run.
constexpr int64_t most_iterations = 256;

[[noreturn]] void refuse_long_loop() {
  fail<Unsupported>("a loop of more than {} iterations, in a model that is a part of another graph", most_iterations);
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

Items import_if(const FlowCall& call) {
  const Body& branch = body_of(call, known_condition(call, call.input(0)) ? "then_branch" : "else_branch");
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

Items import_loop(const FlowCall& call) {
  const Body& body = checked_loop_body(call);
  Items state(call.items().begin() + 2, call.items().end());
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
  for (const Values& list : lists) {
    const Port& port = body.outputs[1 + state.size()];
    state.emplace_back(list.empty() ? call.broadcast(call.number(0, port.dtype), empty_scan_shape(body, port))
                                    : call.stack(list, 0));
  }
  return state;
}

/// Each with its scanned axis moved to the front, and running in the scan's direction.
Values scanned_inputs(const Call& call, const ScanLayout& layout) {
  Values inputs;
  for (const auto& [axis, is_reversed] : layout.inputs) {
    const Value& input = call.input(layout.state_count + inputs.size());
    const Value ordered = call.permute(input, with_axis_first(checked_axis("scan", axis, input.shape), input.rank()));
    inputs.push_back(call.builder().view(ordered, views::slice(0, std::nullopt, std::nullopt, is_reversed ? -1 : 1)));
    if (ordered.shape[0] != inputs[0].shape[0])
      fail("the scanned axes have sizes {} and {}", inputs[0].shape[0], ordered.shape[0]);
  }
  return inputs;
}

Items import_scan(const FlowCall& call) {
  const ScanLayout layout = scan_layout_of(call);
  const Body& body = body_of(call, "body");
  Items state(call.items().begin(), call.items().end() - std::ssize(layout.inputs));
  const Values scanned = scanned_inputs(call, layout);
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
  for (std::size_t i = 0; i < lists.size(); ++i) {
    const auto& [axis, is_reversed] = layout.outputs[i];
    if (is_reversed) std::ranges::reverse(lists[i]);
    state.emplace_back(call.slice(call.stack(lists[i], axis), axis, 0, length));
  }
  return state;
}

Values refuse_to_trace(const Call& /*call*/) {
  throw NeedsValues{"it runs on the host, so the model can only run by itself", {}};
}

constexpr auto control_flow_table = std::to_array<Operator>({
    {"Compress", "axis", refuse_to_trace},
    {"If", "else_branch then_branch", nullptr, import_if},
    {"LinearAttention",
     "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta v_num_heads",
     refuse_to_trace},
    {"Loop", "body", nullptr, import_loop},
    {"NonMaxSuppression", "center_point_box", refuse_to_trace},
    {"NonZero", "", refuse_to_trace},
    {"Scan",
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     nullptr, import_scan},
    {"Unique", "axis sorted", refuse_to_trace},
});

}  // namespace

std::span<const Operator> control_flow_operators() { return control_flow_table; }

}  // namespace baton::onnx
