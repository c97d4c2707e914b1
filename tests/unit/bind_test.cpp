// How a route that was chosen for one set of sizes is bound to others.
#include <set>

#include "check/cases.hpp"
#include "core/background.hpp"
#include "problem/lower/attention.hpp"
#include "problem/simplify.hpp"
#include "routing/tuning/autotuner.hpp"
#include "runtime/device_state.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using cases::dense;

Problem product_with_rows(int64_t m, int64_t k = 4) {
  return lower_fixed(lower::Product{}, std::array{dense(DType::f32, {m, k}), dense(DType::f32, {k, 4})}).problem;
}

std::shared_ptr<Autotuner> bucket(const FakeDevice& fake, const Problem& problem, Tuning tuning = Tuning::automatic) {
  const Preference preference{
      .tuning = tuning, .waits_for_best = true, .standbys = Standbys::all, .serves_other_sizes = true};
  return std::make_shared<Autotuner>(fake.device, simplify(problem), preference, Logger{});
}

bool has_even_rows(const Problem& problem) { return problem.shape[0] % 2 == 0; }

Operand shared_weights(const Dims& shape) {
  Operand weights = cases::constant(dense(DType::f32, shape));
  weights.shared_by_shapes = true;
  return weights;
}

/// The distinct packed formats in which the routes of all these problems want the shared constant.
std::set<std::string> resident_forms(const Backend& backend, const std::vector<Case>& shapes) {
  std::set<std::string> forms;
  for (const Case& shape : shapes) {
    const std::vector<Route> routes = routes_for(backend, shape.problem).routes;
    EXPECT_FALSE(routes.empty()) << shape.name;
    for (const Route& route : routes) {
      std::string form;
      for (const Packing& packing : route.prepare().packings)
        form += shape.problem.inputs[packing.input].shared_by_shapes ? packing.format : "";
      forms.insert(form);
    }
  }
  return forms;
}

TEST(Binding, ABucketTakesNoRouteThatIsTiedToItsSizes) {
  const FakeDevice fake{{{.name = "fake.a/fixed", .seconds = 1e-7, .specialised = true},
                         {.name = "fake.library", .seconds = 1e-7, .vendor = true},
                         {.name = "fake.a/general", .predicted_seconds = 2e-6, .seconds = 3e-6},
                         {.name = "fake.b", .predicted_seconds = 3e-6, .seconds = 2e-6}}};
  const auto tuner = bucket(fake, product_with_rows(8), Tuning::measure);
  Autotuner::tune_now({&tuner, 1});
  EXPECT_EQ(tuner->selection().name, "fake.b");
  EXPECT_EQ(tuner->bind(product_with_rows(5))->name, "fake.b");
}

TEST(Binding, AsksForNoOtherRoute) {
  const FakeDevice fake{{{.name = "fake.a"}, {.name = "fake.b", .predicted_seconds = 2e-6}}};
  const auto tuner = bucket(fake, product_with_rows(8));
  const int offers_of_a = fake.backend->counts(0).offered;
  const int offers_of_b = fake.backend->counts(1).offered;
  const auto bound = tuner->bind(product_with_rows(5));
  EXPECT_EQ(bound->name, "fake.a");
  EXPECT_FALSE(bound->is_provisional);
  EXPECT_EQ(fake.backend->counts(0).offered, offers_of_a + 1);
  EXPECT_EQ(fake.backend->counts(1).offered, offers_of_b);
}

TEST(Binding, FindsEveryRouteByItsName) {
  const FakeBackend backend{{{.name = "fake.strict/1", .needs_plain_cores = true}}};
  std::set<std::string> names;
  for (const Case& one : standard_cases()) {
    for (const Route& route : routes_for(backend, one.problem).routes) {
      const std::vector<Route> found = routes_for(backend, one.problem, {route.name}).routes;
      ASSERT_EQ(found.size(), 1) << one.name << ": " << route.name;
      EXPECT_EQ(found[0].name, route.name);
      EXPECT_EQ(found[0].predicted_seconds, route.predicted_seconds) << one.name << ": " << route.name;
      EXPECT_EQ(found[0].prepare().workspace_bytes, route.prepare().workspace_bytes);
      names.insert(route.name);
    }
  }
  for (const char* part : {"+stage", "+split", "+patches", "+matmul", "+apart", "pieces/"})
    EXPECT_THAT(names, testing::Contains(testing::HasSubstr(part)));
}

TEST(Binding, AnAttentionsWorkspaceHoldsNeitherAllItsScoresNorRepeatedKeys) {
  const FakeBackend backend{{{.name = "fake.strict", .needs_plain_cores = true}}};
  constexpr int64_t length = 1 << 15;
  const auto workspace_of = [&](std::string_view route, const Dims& queries) {
    const Operand keys = dense(DType::f32, {length, queries.back()});
    const std::array operands{dense(DType::f32, queries), keys, keys};
    const Offers offers = routes_for(backend, lower_fixed(lower::DotProductAttention{}, operands).problem, {route});
    EXPECT_EQ(offers.routes.at(0).name, route);
    return offers.routes.at(0).prepare().workspace_bytes;
  };
  EXPECT_LT(workspace_of("pieces/fake.strict;fake.strict", {length, 8}), length * length / 2);
  EXPECT_LT(workspace_of("fake.strict+stage", {16, 1, 7}), 3 * length * 8 * sizeof(float));
}

TEST(Binding, StagesOnlyTheSizesThatNeedIt) {
  const FakeDevice fake{{{.name = "fake.strict", .needs_plain_cores = true}}};
  EXPECT_EQ(bucket(fake, product_with_rows(8, 7))->bind(product_with_rows(8, 5))->name, "fake.strict+stage");
  EXPECT_EQ(bucket(fake, product_with_rows(8, 7))->bind(product_with_rows(8, 4))->name, "fake.strict");
  EXPECT_EQ(bucket(fake, product_with_rows(8, 8))->bind(product_with_rows(8, 5))->name, "fake.strict+stage");
}

TEST(Binding, FallsBackToTheBestPredictedGeneralRouteAndForgetsThat) {
  const FakeDevice fake{{{.name = "fake.even", .accepts = has_even_rows},
                         {.name = "fake.fixed", .predicted_seconds = 2e-6, .specialised = true},
                         {.name = "fake.good", .predicted_seconds = 3e-6, .needs_compiling = true},
                         {.name = "fake.ready", .predicted_seconds = 4e-6}}};
  const auto tuner = bucket(fake, product_with_rows(8), Tuning::off);
  for (const int64_t rows : {5, 6, 7, 5})
    EXPECT_EQ(tuner->bind(product_with_rows(rows))->name, rows % 2 == 0 ? "fake.even" : "fake.good");
}

TEST(Binding, NeverWaitsForTheCompilerOnceAStandbyIsReady) {
  const FakeDevice fake{{{.name = "fake.best", .needs_compiling = true, .compiles_each_problem = true},
                         {.name = "fake.any", .predicted_seconds = 9e-6, .standby = true, .needs_compiling = true}}};
  const auto tuner = bucket(fake, product_with_rows(8));
  std::unique_lock slow_compiler{fake.backend->compiler};
  for (int call = 0; call < 3; ++call) {
    const auto bound = tuner->bind(product_with_rows(5));
    EXPECT_EQ(bound->name, "fake.any");
    EXPECT_TRUE(bound->is_provisional);
  }
  slow_compiler.unlock();
  wait_for_background();
  EXPECT_EQ(fake.backend->counts(0).prepared, 2) << "once for the bucket, and once in the background";
  const auto later = tuner->bind(product_with_rows(5));
  EXPECT_EQ(later->name, "fake.best");
  EXPECT_FALSE(later->is_provisional);
}

TEST(Binding, StopsBeingProvisionalIfTheBetterRouteFailsToCompile) {
  const FakeDevice fake{
      {{.name = "fake.even", .accepts = has_even_rows},
       {.name = "fake.bad", .predicted_seconds = 2e-6, .needs_compiling = true, .fails_to_prepare = true},
       {.name = "fake.ready", .predicted_seconds = 3e-6}}};
  const auto tuner = bucket(fake, product_with_rows(8));
  EXPECT_TRUE(tuner->bind(product_with_rows(5))->is_provisional);
  wait_for_background();
  EXPECT_FALSE(tuner->bind(product_with_rows(5))->is_provisional);
}

TEST(Binding, ARouteThatBreaksAtOtherSizesIsDropped) {
  const FakeDevice fake{{{.name = "fake.even", .accepts = has_even_rows},
                         {.name = "fake.crashing", .predicted_seconds = 2e-6, .fails_to_launch = true},
                         {.name = "fake.sound", .predicted_seconds = 3e-6}}};
  const auto tuner = bucket(fake, product_with_rows(8));
  const Problem odd = product_with_rows(5);
  EXPECT_TRUE(tuner->drop_if_broken(odd, *tuner->bind(odd)));
  EXPECT_EQ(tuner->bind(odd)->name, "fake.sound");
  EXPECT_FALSE(tuner->drop_if_broken(odd, *tuner->bind(odd)));
}

TEST(SharedConstants, HaveOneResidentFormAndGiveRightResultsOnEveryRoute) {
  const auto layer = [](const Dims& x) {
    return cases::of("layer", lower::Product{}, {dense(DType::f32, x), shared_weights({8, 5})});
  };
  const auto conv = [](const Dims& image, int64_t stride) {
    return cases::of("conv", lower::Conv2d{.stride = stride}, {dense(DType::f32, image), shared_weights({4, 3, 2, 2})});
  };
  const auto pooled = [](const Case& product) {
    const Operand link = cases::channels_last(DType::f32, permuted(product.problem.shape, {0, 3, 1, 2}));
    return cases::followed_by(product, cases::of("pool", lower::Pool2d{2, 2}, {link}));
  };
  const auto channels_last = [](int64_t stride) {
    const std::vector operands{cases::channels_last(DType::f32, {1, 3, 9, 9}), shared_weights({4, 3, 2, 2})};
    return cases::of("conv", lower::Conv2d{.stride = stride}, operands);
  };
  const std::vector<std::vector<Case>> uses{
      {layer({6, 8}), layer({1, 8}), layer({2, 3, 8}), layer({1, 3, 8})},
      {conv({1, 3, 6, 6}, 1), conv({2, 3, 2, 5}, 1), channels_last(1), pooled(channels_last(1))},
      {conv({1, 3, 6, 6}, 2), conv({2, 3, 2, 4}, 2), channels_last(2), pooled(channels_last(2))}};
  FakeBackend backend{{{.name = "fake.strict", .needs_plain_cores = true},
                       {.name = "fake.lenient"},
                       {.name = "fake.fused", .takes_chains = true}}};
  for (const std::vector<Case>& shapes : uses) {
    EXPECT_THAT(resident_forms(backend, shapes), testing::ElementsAre(testing::Not(""))) << shapes[0].name;
    for (const Case& shape : shapes) {
      for (const Outcome& outcome : check_case(backend, shape)) EXPECT_EQ(outcome.failure, "") << outcome.route;
    }
  }
}

}  // namespace
}  // namespace baton::test
