// Routing on a Mac, where only the system's BLAS reaches the matrix units. Here another library stands in for it.
#include "baton/baton.hpp"
#include "core/threads/topology.hpp"
#include "cpu/support.hpp"
#include "cpu/system_blas.hpp"
#include "routing/routes.hpp"
#include "runtime/device_state.hpp"

namespace baton::cpu {
namespace {

class MatrixUnits : public testing::Test {
 protected:
  void SetUp() override {
    if (!SystemBlas::get().status.loaded) GTEST_SKIP() << "there is no BLAS: " << SystemBlas::get().status.detail;
  }

  /// An M1 has four fast cores, which do 16 multiply-adds of f32 in a cycle each.
  static std::shared_ptr<Backend> backend_with(int matrix_units) {
    Machine machine = detect_machine();
    const auto library_threads = SystemBlas::get().thread_count;
    machine.threads = library_threads != nullptr ? library_threads() : 1;
    machine.multiply_adds_per_cycle =
        4 * 16.0 / static_cast<double>(machine.kernels->lanes(DType::f32) * machine.threads);
    machine.matrix_units = matrix_units;
    return make_backend(machine);
  }

  static bool is_blas(const Route& route) { return family_of(route.name) == "cpu.blas"; }

  static Case pointwise(const Operand& image, int64_t filters) {
    return cases::of("1x1", lower::Conv2d{}, {image, cases::dense(DType::f32, {filters, image.shape[1], 1, 1})});
  }
};

TEST_F(MatrixUnits, TakeLargeProductsAndPointwiseConvolutions) {
  const Operand square = cases::dense(DType::f32, {512, 512});
  for (const Case& large : {cases::of("matmul", lower::Product{}, {square, square}),
                            pointwise(cases::channels_last(DType::f32, {1, 512, 28, 28}), 256)}) {
    EXPECT_TRUE(is_blas(routes_for(*backend_with(1), large.problem).routes.at(0))) << large.name;
    EXPECT_FALSE(is_blas(routes_for(*backend_with(0), large.problem).routes.at(0))) << large.name;
  }
}

TEST_F(MatrixUnits, ComputeAPointwiseConvolutionInAnyLayoutAndWithAnEpilogue) {
  const auto backend = backend_with(1);
  const Case plain = pointwise(cases::channels_last(DType::f32, {2, 19, 5, 7}), 23);
  for (const Case& one :
       {plain, cases::with_epilogue(plain, "relu", true), pointwise(cases::dense(DType::f32, {2, 19, 5, 7}), 23)}) {
    const std::vector<Outcome> outcomes = check_case(*backend, one, is_blas);
    EXPECT_FALSE(outcomes.empty()) << one.name;
    for (const Outcome& outcome : outcomes) EXPECT_EQ(outcome.failure, "") << one.name << " by " << outcome.route;
  }
}

TEST_F(MatrixUnits, ServeAGraphWithFreeAxesAtEachNewSize) {
  for (const int units : {0, 1}) {
    Graph graph{"layer", adopt(backend_with(units)), {.tuning = Tuning::off}};
    const Tensor weights = graph.constant(Tensor::full({512, 512}, 0.5, DType::f32));
    graph.output("y", relu(matmul(graph.input("x", {"rows", 512}), weights)));
    graph.build();
    for (const int64_t rows : {200, 210, 333}) {
      const Tensors inputs{{"x", Tensor::full({rows, 512}, 2, DType::f32)}};
      EXPECT_EQ(graph.run(inputs).at("y").to_vector<float>(), std::vector<float>(rows * 512, 512));
      EXPECT_EQ(graph.statistics().compilations, 1);
      const std::string plan = to_string(graph.explain(inputs));
      EXPECT_EQ(plan.find("cpu.blas") != std::string::npos, units > 0) << plan;
    }
  }
}

TEST_F(MatrixUnits, LeaveAConvolutionThatIsNoPlainProduct) {
  const Operand image = cases::channels_last(DType::f32, {1, 32, 9, 9});
  for (const Case& other :
       {cases::of("3x3", lower::Conv2d{}, {image, cases::dense(DType::f32, {8, 32, 3, 3})}),
        cases::of("strided", lower::Conv2d{.stride = 2}, {image, cases::dense(DType::f32, {8, 32, 1, 1})}),
        cases::of("grouped", lower::Conv2d{.groups = 2}, {image, cases::dense(DType::f32, {8, 16, 1, 1})})}) {
    EXPECT_TRUE(std::ranges::none_of(routes_for(*backend_with(1), other.problem).routes, is_blas)) << other.name;
  }
}

/// Each level has a name and a count of cores.
int fast_cores(const std::vector<std::pair<std::string, int64_t>>& levels, int64_t all_cores) {
  std::map<std::string, int64_t> numbers{{"hw.nperflevels", std::ssize(levels)}, {"hw.physicalcpu", all_cores}};
  std::map<std::string, std::string> texts;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    const std::string level = "hw.perflevel" + std::to_string(i);
    std::tie(texts[level + ".name"], numbers[level + ".physicalcpu"]) = levels[i];
  }
  return fast_cores_of_mac([&](const std::string& name) { return numbers[name]; },
                           [&](const std::string& name) { return texts[name]; });
}

TEST(MacCores, AreAllButTheEfficiencyCores) {
  EXPECT_EQ(fast_cores({{"Performance", 4}, {"Efficiency", 4}}, 8), 4);
  EXPECT_EQ(fast_cores({{"Super", 6}, {"Performance", 12}}, 18), 18);
  EXPECT_EQ(fast_cores({{"", 8}, {"", 2}}, 10), 8);
  EXPECT_EQ(fast_cores({}, 6), 6);
}

}  // namespace
}  // namespace baton::cpu
