// Fusion, replay and building.
#include "check/graph_reference.hpp"
#include "core/clock.hpp"
#include "core/text.hpp"
#include "runtime/device_state.hpp"
#include "runtime/internal.hpp"
#include "surface.hpp"

namespace baton::bench {
namespace {

Kernel increment_on(const Device& device) {
  if (device == Device::cpu()) return {"increment", 1, [](const KernelGroup& group) { ++*group.tensor<int>(0); }};
  return {device, "increment", "__global__ void increment(int* x) { ++*x; }"};
}

double seconds_to_build(const Device& device, int nodes, bool is_chain, bool is_explicit) {
  const Tensor counters = Tensor::full({nodes}, 0, DType::i32, device);
  const Kernel increment = increment_on(device);
  const double start = now_seconds();
  Graph graph{"large", device};
  const Tensor x = graph.input("x", {64});
  std::vector<Tensor> values{x};
  for (int i = 0; i < nodes; ++i) {
    if (is_explicit) {
      graph.add_kernel(increment, 1, 1, {writes(is_chain ? counters : counters.slice(0, i, i + 1))});
    } else if (is_chain) {
      values.back() = values.back() + i;
    } else {
      // Half of the nodes fan out from the input, and the other half sum them as a tree.
      const int pair = 2 * (i - (nodes / 2));
      values.push_back(pair < 0 ? x * i : values[pair] + values[pair + 1]);
    }
  }
  graph.output("y", values.back());
  graph.build();
  return now_seconds() - start;
}

}  // namespace

void chain(const Device& device) {
  const int64_t count = device == Device::cpu() ? 1 << 24 : 1 << 26;
  const auto formula = [](const Tensor& p, const Tensor& q) {
    return (sigmoid(relu((p * 1.5) + q) - 0.5) * p) + tanh(q);
  };
  Graph graph{"chain", device, {.tuning = Tuning::measure}};
  graph.output("y", formula(graph.input("p", {count}), graph.input("q", {count})));
  graph.build();
  const Tensors inputs{{"p", seeded_tensor({count}, DType::f32, 1).to(device)},
                       {"q", seeded_tensor({count}, DType::f32, 2).to(device)}};
  const RunOptions options{.out = graph.run(inputs)};
  if (!(relative_error(options.out.at("y").slice(0, -4096, count),
                       formula(inputs.at("p").slice(0, -4096, count), inputs.at("q").slice(0, -4096, count))) < 1e-6)) {
    fail<Error>("the fused chain is wrong");
  }
  // The copy moves as many bytes as the chain does.
  const std::array buffers{Buffer{device, 6 * count}, Buffer{device, 6 * count}};
  Queue& queue = Internal::state(device.stream()).queue();
  const auto copy = [&] {
    queue.copy(Internal::address(buffers[0]), Internal::address(buffers[1]), 6 * count);
    queue.synchronize();
  };
  const std::vector<double> seconds = interleaved_seconds(device, {[&] { graph.run(inputs, options); }, copy}, 15);
  print_line(formatted(
      R"("bench": "chain", "elements": {}, "steps": {}, "microseconds": {:.1f}, "share_of_copy_bandwidth": {:.3f})",
      count, graph.explain().steps.size(), seconds[0] * 1e6, seconds[1] / seconds[0]));
}

void tiny_nodes(const Device& device) {
  constexpr int count = 1000;
  const Tensor counter = Tensor::full({}, 0, DType::i32, device);
  const Kernel increment = increment_on(device);
  const std::array buffers{Buffer{device, count * 256}, Buffer{device, count * 256}};
  Graph kernels{"kernels", device};
  Graph copies{"copies", device};
  Graph separate{"separate copies", device, {.passes = Passes::none()}};
  for (int i = 0; i < count; ++i) {
    kernels.add_kernel(increment, 1, 1, {writes(counter)});
    for (Graph* graph : {&copies, &separate}) graph->add_copy({buffers[0], i * 256}, {buffers[1], i * 256}, 256);
  }
  for (Graph* graph : {&kernels, &copies, &separate}) graph->build();
  const std::vector<double> seconds =
      interleaved_seconds(device, {[&] { kernels.run(); }, [&] { copies.run(); }, [&] { separate.run(); }}, 15);
  if (counter.to_vector<int>().front() != count * kernels.statistics().runs) fail<Error>("the kernels lost count");
  print_line(formatted(
      R"("bench": "tiny_nodes", "us_a_kernel": {:.3f}, "copy_steps": {}, "copies_us": {:.1f}, "separate_copies_us": {:.1f})",
      seconds[0] * 1e6 / count, copies.explain().steps.size(), seconds[1] * 1e6, seconds[2] * 1e6));
}

void building(const Device& device) {
  for (const bool is_explicit : {false, true}) {
    for (const bool is_chain : {true, false}) {
      seconds_to_build(device, 1000, is_chain, is_explicit);
      const double small = seconds_to_build(device, 10'000, is_chain, is_explicit);
      print_line(
          formatted(R"("bench": "building", "nodes": "{} of {}", "seconds_10000": {:.3f}, "seconds_100000": {:.3f})",
                    is_chain ? "chain" : "fan", is_explicit ? "kernels" : "ops", small,
                    seconds_to_build(device, 100'000, is_chain, is_explicit)));
    }
  }
}

}  // namespace baton::bench
