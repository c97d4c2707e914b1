// Seeded random graphs of ops, views, aliases, kernels, copies, fills, barriers and edits. Each action is recorded in a
// graph and also run at once on a twin set of tensors, and the two must end alike.
#include <bit>
#include <random>

#include "core/environment.hpp"
#include "support/kernels.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

/// The tensors that actions pick from. The first few may be written, and overlap each other.
struct TensorSet {
  std::vector<Tensor> memories;
  std::vector<Tensor> writable;
  std::vector<Tensor> values;
  std::vector<Tensor> weights;
  std::optional<Graph> graph;
};

class RandomProgram {
 public:
  RandomProgram(const Device& device, const Kernel& blend, unsigned seed)
      : device_(device), blend_(blend), random_(seed) {
    GraphOptions options{.tuning = Tuning::off, .fusion_depth = chance(4) ? 3 : 32};
    if (chance(4)) options.steps_per_batch = 3;
    if (chance(4)) options.concurrency = 2;
    Graph& graph = recorded_.graph.emplace("random", device, options);
    for (int i = 0; i < 2; ++i) {
      const Tensor& memory = first_memories_.emplace_back(data({48}));
      for (TensorSet* world : {&recorded_, &eager_}) {
        const Tensor& own = world->memories.emplace_back(cast(memory, DType::f32));
        for (const int start : {0, 8, 24}) world->writable.push_back(own.slice(0, start, start + 24).reshape({4, 6}));
      }
      const std::string name = "x" + std::to_string(i);
      eager_.values.push_back(inputs_.emplace(name, data({4, 6})).first->second);
      recorded_.values.push_back(graph.input(name, {4, 6}));
      recorded_.values.push_back(graph.constant(eager_.values.emplace_back(data(i == 0 ? Dims{6} : Dims{6, 4}))));
      recorded_.weights.push_back(graph.constant(eager_.weights.emplace_back(data({6, 8 << i}))));
    }
    recorded_.writable.push_back(graph.scratch({4, 6}));
    graph.add_fill(recorded_.writable.back(), 0, 96);
    eager_.writable.push_back(Tensor::full({4, 6}, 0, DType::f32, device));
  }

  void act() {
    const int kind = pick(20);
    if (kind < 8) return add_op();
    if (kind < 9) return add_siblings();
    if (kind < 12) return add_view();
    if (kind < 14) return add_write();
    if (kind < 17) return add_transfer();
    if (kind < 18) return add_kernel();
    edit();
  }

  void check(int runs) {
    Graph& graph = *recorded_.graph;
    for (const std::string& id : removable_) {
      if (graph.find_node(id)->kind == NodeKind::fill || chance(2)) graph.remove_node(id);
    }
    std::vector<Values> expected;
    for (int i = 0; i < 3; ++i) {
      const int value = i == 0 ? static_cast<int>(eager_.values.size()) - 1 : pick(eager_.values.size());
      graph.output(std::to_string(i), recorded_.values[value]);
      expected.push_back(values_of(eager_.values[value]));
    }
    const GraphAnalysis analysis = graph.analyze();
    graph.build();
    SCOPED_TRACE(to_string(analysis));
    // Each run gets new input pointers, so a replay must rebind them.
    for (int run = 1; run <= runs; ++run) {
      for (int i = 0; i < 2; ++i) copy(first_memories_[i], recorded_.memories[i]);
      for (auto& [name, input] : inputs_) input = cast(input, DType::f32);
      const Tensors results = graph.run(inputs_);
      for (int i = 0; i < 3; ++i)
        EXPECT_THAT(values_of(results.at(std::to_string(i))), are(expected[i], 1e-3))
            << "output " << i << ", run " << run;
      for (int i = 0; i < 2; ++i)
        EXPECT_THAT(values_of(recorded_.memories[i]), are(values_of(eager_.memories[i]), 1e-3))
            << "memory " << i << ", run " << run;
      EXPECT_EQ(graph.statistics().launches, analysis.launches * run);
    }
  }

 private:
  int pick(std::size_t count) { return static_cast<int>(random_() % count); }
  bool chance(int one_in) { return pick(one_in) == 0; }
  Tensor data(const Dims& shape) { return seeded_tensor(shape, DType::f32, random_()).to(device_); }
  /// Usually picks one of the latest values, so that the graphs have long chains.
  int pick_value() { return static_cast<int>(eager_.values.size()) - 1 - pick(chance(3) ? eager_.values.size() : 2); }

  NodeIds dependencies() {
    const std::vector<GraphNode> nodes = recorded_.graph->nodes();
    return chance(3) ? NodeIds{nodes[pick(nodes.size())].id} : NodeIds{};
  }

  /// An action whose shapes don't fit must be refused by both, and is then left out.
  void in_both(const std::function<void(TensorSet&)>& action) {
    const std::string refusal = message_of([&] { action(eager_); });
    ASSERT_EQ(message_of([&] { action(recorded_); }) == "nothing was thrown", refusal == "nothing was thrown")
        << refusal;
  }

  void add_op() {
    in_both([kind = pick(15), first = pick_value(), second = pick_value(), memory = pick(7)](TensorSet& world) {
      const Tensor x = world.values[first];
      const Tensor y = world.values[second];
      const Tensor order = Tensor::full({4}, -1, DType::i64, x.device());
      // Each keeps its result within a few units, so that one tolerance fits a graph of any depth.
      const std::array<std::function<Tensor()>, 15> ops{
          [&] { return (x + y) * 0.5; },
          [&] { return tanh(x * y); },
          [&] { return relu(x) - 0.25; },
          [&] { return maximum(x, -y); },
          [&] { return sin(matmul(x, y.transpose())); },
          [&] { return softmax(x, 0); },
          [&] { return mean(x, {.axis = -1, .keepdims = true}); },
          [&] { return x - max(x, {.axis = 0}) * 0.5; },
          [&] { return (x + world.writable[memory]) * 0.5; },
          [&] { return map([](auto p, auto q) { return p * sigmoid(q); }, x, y); },
          [&] { return matmul(x * 0.25, y.transpose() / 2); },
          [&] { return matmul(x, y) * 0.125; },
          [&] { return resize(x, {.size = Pair{4, 6}, .mode = ResizeMode::bilinear}); },
          [&] { return (x + mean(gather(y, order, 0))) * 0.5; },
          [&] { return (x - mean(resize(x, {.scale_factor = {{1, 1}}}), {.keepdims = true})) * 0.5; }};
      world.values.push_back(ops[kind]());
    });
  }

  void add_siblings() {
    in_both([first = pick_value()](TensorSet& world) {
      for (const Tensor& weights : world.weights) world.values.push_back(sin(matmul(world.values[first], weights)));
    });
  }

  void add_view() {
    in_both([kind = pick(6), first = pick_value()](TensorSet& world) {
      const Tensor x = world.values[first];
      const std::array<std::function<Tensor()>, 6> views{[&] { return x.transpose(); },
                                                         [&] { return x.reshape({-1, 4}); },
                                                         [&] { return x.reshape({2, -1, 6}); },
                                                         [&] { return x.slice(-1, std::nullopt, std::nullopt, -1); },
                                                         [&] { return x.slice(0, -1, std::nullopt); },
                                                         [&] { return x.broadcast_to({4, 6}); }};
      world.values.push_back(views[kind]());
    });
  }

  void add_write() {
    in_both([first = pick_value(), from = pick(7), to = pick(7), reverses = chance(3)](TensorSet& world) {
      const Tensor& out = world.writable[to];
      multiply(tanh(world.values[first]), world.writable[from],
               {.out = reverses ? out.slice(0, 3, std::nullopt, -1) : out});
    });
  }

  void add_transfer() {
    const int from = pick(7);
    const int to = pick(7);
    const bool fills = chance(3);
    // In rows, so that neighbours coalesce.
    for (int row = pick(4), last = row + pick(4 - row); row <= last; ++row) {
      const auto piece = [&](TensorSet& world, int which) { return world.writable[which].slice(0, row, row + 1); };
      if (fills) {
        recorded_.graph->add_fill(piece(recorded_, to), 0x3f, 24, dependencies());
        copy(Tensor::full({}, std::bit_cast<float>(0x3f3f3f3f), DType::f32, device_), piece(eager_, to));
      } else {
        recorded_.graph->add_copy(piece(recorded_, from), piece(recorded_, to), 24, dependencies());
        copy(piece(eager_, from), piece(eager_, to));
      }
    }
  }

  void add_kernel() {
    const int value = pick_value();
    const int to = pick(7);
    const int count = static_cast<int>(std::min<int64_t>(eager_.values[value].size(), 24));
    blend_.launch(1, blend_threads,
                  {reads(eager_.values[value].contiguous()), writes(eager_.writable[to]), count, 0.5F, 0.5F});
    recorded_.graph->add_kernel(blend_, 1, blend_threads,
                                {reads(recorded_.values[value]), writes(recorded_.writable[to]), count, 0.5F, 0.5F},
                                dependencies());
  }

  void edit() {
    Graph& graph = *recorded_.graph;
    const int kind = pick(6);
    if (kind == 0) removable_.push_back(graph.add_barrier(dependencies()));
    if (kind == 4) removable_.push_back(graph.add_fill(recorded_.writable[pick(7)], 1, 96, dependencies()));
    // An earlier node now waits for a later one, so the order of adding is no longer an order of running.
    if (kind == 5 && removable_.empty()) {
      const std::string earlier = graph.nodes().back().id;
      graph.add_dependency(earlier, graph.add_fill(graph.scratch({1}), 0, 4));
      has_forward_edge_ = true;
    }
    if (kind == 1) graph.build();
    if (kind == 2) graph.remove_node(graph.add_fill(recorded_.writable[pick(7)], 1, 96, dependencies()));
    if (kind != 3 || has_forward_edge_) return;
    const std::vector<GraphNode> nodes = graph.nodes();
    const int later = 1 + pick(nodes.size() - 1);
    graph.add_dependency(nodes[later].id, nodes[pick(later)].id);
  }

  Device device_;
  const Kernel& blend_;
  std::mt19937 random_;
  TensorSet recorded_;
  TensorSet eager_;
  Tensors inputs_;
  NodeIds removable_;  ///< Barriers, and fills that the eager twin never ran.
  bool has_forward_edge_ = false;
  std::vector<Tensor> first_memories_;
};

using RandomGraphs = OnDevice;
BATON_ON_EACH_DEVICE(RandomGraphs);

/// A GPU compiles new kernels for nearly each graph, so it gets fewer unless BATON_TEST_GRAPHS asks for more.
TEST_P(RandomGraphs, ReplayAsTheirNodesRunOneByOne) {
  const auto setting = [](const char* name, int otherwise) {
    return environment(name) ? std::stoi(*environment(name)) : otherwise;
  };
  const int count = setting("BATON_TEST_GRAPHS", device() == Device::cpu() ? 3000 : 40);
  const int first = setting("BATON_TEST_FIRST_GRAPH", 0);
  const Kernel blend = blend_kernel(device());
  for (int seed = first; seed < first + count && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomProgram story{device(), blend, static_cast<unsigned>(seed)};
    for (int i = 0; i < 4 + (seed % 28); ++i) story.act();
    story.check(seed % 8 == 0 ? 15 : 2);
  }
}

}  // namespace
}  // namespace baton::test
