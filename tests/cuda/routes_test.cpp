// Every route against the reference, on the GPU.
#include "routing/routes.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "cuda/gpu.hpp"
#include "cuda/tile_cases.hpp"

namespace baton::cuda {
namespace {

class Routes : public GpuTest {
 protected:
  /// Each case has its own stream, so this also holds the back end to being used from many threads.
  static void expect_all_to_pass(const std::vector<Case>& cases) {
    run_in_parallel(static_cast<int>(cases.size()), [&](int number) {
      const std::vector<Outcome> outcomes = check_case(backend(), cases[number]);
      EXPECT_FALSE(outcomes.empty()) << cases[number].name;
      for (const Outcome& outcome : outcomes)
        EXPECT_EQ(outcome.failure, "") << cases[number].name << ", " << outcome.route;
    });
  }
};

TEST_F(Routes, PassTheStandardCases) { expect_all_to_pass(standard_cases()); }

TEST_F(Routes, PassTheCasesWithManyTiles) { expect_all_to_pass(tile_cases()); }

TEST_F(Routes, PassDrawnProblemsThatEndAtGuardPages) {
  std::vector<Case> drawn(120);
  for (std::size_t seed = 0; seed < drawn.size(); ++seed) drawn[seed] = random_case(seed);
  expect_all_to_pass(drawn);
}

TEST_F(Routes, PassWhereClustersEndAtOnceWhileOthersWriteToTheHost) {
  Case column = cases::of("one step of k", lower::Product{},
                          {cases::dense(DType::i8, {65715, 1}), cases::dense(DType::i8, {1, 1})});
  column.guard = Guard::page;
  expect_all_to_pass(std::vector(32, column));
}

TEST_F(Routes, ReachRowsThatLiePast32BitOffsets) {
  constexpr int64_t stride = (int64_t{1} << 31) + 8;
  constexpr int64_t size = 64;
  const Operand far = cases::strided(DType::f16, {2, size}, {stride, 1});
  const Case product = cases::of("", lower::Product{}, {far, cases::dense(DType::f16, {size, size})}, {}, far);
  const auto memory = backend().allocate((stride + 3 * size) * 2, StorageMode::device_private);
  const auto ones = backend().allocate(size * size * 2, StorageMode::shared);
  const auto workspace = backend().allocate(64 << 20, StorageMode::device_private);
  const std::unique_ptr<Queue> queue = backend().make_queue();
  const Address a = memory->address();
  const Address c = a + 2 * size * 2;
  for (int64_t i = 0; i < size * size; ++i) store_real(DType::f16, ones->host() + i * 2, 1);
  queue->fill(a, 0, size * 2);
  queue->copy(a + stride * 2, ones->address(), size * 2);

  for (const Route& route : routes_for(backend(), product.problem).routes) {
    if (route.vendor) continue;
    queue->fill(c + stride * 2, 0xFF, size * 2);
    route.prepare().launcher->launch({std::array{a, ones->address(), c}, {}, workspace->address()}, *queue);
    std::array<std::uint16_t, size> row{};
    queue->download(row.data(), c + stride * 2, sizeof row);
    queue->synchronize();
    for (const std::uint16_t& element : row) ASSERT_EQ(load_real(DType::f16, &element), size) << route.name;
  }
}

}  // namespace
}  // namespace baton::cuda
