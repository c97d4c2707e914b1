// How routes are measured, checked and remembered, on a device whose routes and clock are scripted.
#include "routing/tuning/autotuner.hpp"

#include <random>

#include "check/cases.hpp"
#include "core/background.hpp"
#include "core/text.hpp"
#include "problem/reference/element.hpp"
#include "problem/simplify.hpp"
#include "runtime/device_state.hpp"
#include "support/scripted_products.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::HasSubstr;

std::shared_ptr<Autotuner> product_tuner(const FakeDevice& fake, Preference preference = {}, int64_t m = 2) {
  const std::array operands{cases::dense(DType::f32, {m, 3}), cases::dense(DType::f32, {3, 2})};
  return std::make_shared<Autotuner>(fake.device, simplify(lower_fixed(lower::Product{}, operands).problem),
                                     std::move(preference), Logger{});
}

/// Reports runs to `tuner` until it has finished tuning, but at most `most`. Returns how many.
int use_until_finished(const FakeDevice& fake, Autotuner& tuner, int most = 100'000, const InPlace& in_place = {}) {
  int runs = 0;
  for (; runs < most && !tuner.is_finished(); ++runs) {
    tuner.on_use(Internal::state(fake.device.stream()), 1, in_place);
    wait_for_background();
  }
  return runs;
}

void add_one_to_the_first_element(const Problem& /*problem*/, const Arguments& arguments) {
  *reinterpret_cast<float*>(arguments.operands.back().pointer()) += 1;
}

/// Ten variants of one kernel that share a fault, and a library that is right and slower.
std::vector<FakeRoute> ten_wrong_and_one_right() {
  std::vector<FakeRoute> routes{{.name = "fake.library", .predicted_seconds = 2e-6, .seconds = 2e-6, .vendor = true}};
  for (int i = 0; i < 10; ++i)
    routes.push_back({.name = "fake.own/" + std::to_string(i), .sabotage = add_one_to_the_first_element});
  return routes;
}

TEST(Autotuner, MeasureFindsTheFasterRouteAndExplainsBoth) {
  const Explanation explanation = why(FakeDevice{misjudged()}, {.tuning = Tuning::measure});
  EXPECT_EQ(explanation.chosen, "fake.outsider");
  ASSERT_EQ(explanation.candidates.size(), 2);
  EXPECT_TRUE(explanation.candidates[0].measured && explanation.candidates[0].vendor);
  EXPECT_NEAR(explanation.candidates[0].microseconds, 1000, 1e-3);
  EXPECT_NEAR(explanation.candidates[1].microseconds, 3000, 1e-3);
  EXPECT_GT(explanation.floor_microseconds, 0);
}

TEST(Autotuner, AMeasurementIsRememberedForThatProblemAndDeviceAlone) {
  multiply(FakeDevice{misjudged(), "one machine"}, {.tuning = Tuning::measure});
  const FakeDevice restarted{misjudged(), "one machine"};
  EXPECT_EQ(why(restarted, {}).chosen, "fake.outsider");
  EXPECT_EQ(restarted.backend->counts(1).launched, 0);
  EXPECT_EQ(why(restarted, {.tuning = Tuning::off}).chosen, "fake.favourite");
  EXPECT_EQ(why(restarted, {}, 5).chosen, "fake.favourite");
  EXPECT_EQ(why(FakeDevice{misjudged(), "a newer driver"}, {}).chosen, "fake.favourite");
}

TEST(Autotuner, TheUntunedRouteIsMeasuredBehindAnyNumberOfSpecialisedOnes) {
  std::vector<FakeRoute> routes{{.name = "fake.a/general", .predicted_seconds = 4e-3, .seconds = 1e-3}};
  routes.resize(30, {.predicted_seconds = 1e-3, .seconds = 2e-3, .specialised = true});
  for (std::size_t i = 1; i < routes.size(); ++i) routes[i].name = "fake.a/fixed" + std::to_string(i);
  EXPECT_EQ(why(FakeDevice{routes}, {.tuning = Tuning::measure}).chosen, "fake.a/general");
}

TEST(Autotuner, AFastRouteThatDisagreesIsDroppedForGood) {
  const auto spoil = [](const Problem&, const Arguments& arguments) {
    *reinterpret_cast<float*>(arguments.operands.back().pointer()) += 1;
  };
  const std::vector<FakeRoute> routes{
      {.name = "fake.wrong", .seconds = 1e-7, .sabotage = spoil}, {.name = "fake.a"}, {.name = "fake.b"}};
  EXPECT_THAT(multiply(FakeDevice{routes, "has a wrong route"}, {.tuning = Tuning::measure}), Each(3));
  const Explanation later = why(FakeDevice{routes, "has a wrong route"}, {});
  EXPECT_EQ(later.refused.at(0).name, "fake.wrong");
  EXPECT_THAT(later.refused.at(0).reason, HasSubstr("disagrees"));
}

TEST(Autotuner, ExplainsARouteThatFailedItsOnlyTrial) {
  const FakeDevice fake{{{.name = "fake.crashing", .fails_to_launch = true}}};
  for (int time = 0; time < 2; ++time)
    EXPECT_THAT(why(fake, {.tuning = Tuning::measure}).refused.at(0).reason, HasSubstr("scripted launch failure"));
}

TEST(Autotuner, AGraphTimesCloseRoutesInTheirPlaces) {
  // "fake.soloist" is faster when timed alone, but slower when it follows another kind of step, as in the graph.
  FakeBackend* backend = nullptr;
  bool follows_product = true;
  const auto delayed_by = [&](double seconds) {
    return [&, seconds](const Problem& problem, const Arguments& /*arguments*/) {
      const bool is_product = problem.as<Matmul>() != nullptr;
      if (is_product && !follows_product) backend->clock += seconds;
      follows_product = is_product;
    };
  };
  const FakeDevice fake{{{.name = "fake.soloist", .seconds = 2e-6, .sabotage = delayed_by(1e-6)},
                         {.name = "fake.partner", .seconds = 2.5e-6, .sabotage = delayed_by(0)}}};
  backend = fake.backend.get();
  const auto chosen = [&] {
    Graph graph{"g", fake.device, {.tuning = Tuning::measure}};
    graph.output("y", matmul(softmax(graph.input("x", {2, 3})), graph.constant(fake.ones({3, 2}))));
    graph.build();
    const GraphExplanation plan = graph.explain({});
    return std::pair{plan.steps[0].route.chosen, plan.steps[1].route.chosen};
  };
  EXPECT_THAT(chosen(), testing::Pair("fake.soloist", "fake.partner"));
  const int launched = backend->counts(1).launched;
  EXPECT_THAT(chosen(), testing::Pair("fake.soloist", "fake.partner"));
  EXPECT_EQ(backend->counts(1).launched, launched);
}

TEST(Autotuner, TuningKeepsTheCodeOfNoRouteThatLost) {
  const FakeDevice fake{{{.name = "fake.winner", .seconds = 2e-6, .needs_compiling = true},
                         {.name = "fake.loser", .predicted_seconds = 2e-6, .seconds = 3e-6, .needs_compiling = true}}};
  Graph graph{"g", fake.device, {.tuning = Tuning::measure}};
  graph.output("y", matmul(softmax(graph.input("x", {2, 3})), graph.constant(fake.ones({3, 2}))));
  graph.build();
  EXPECT_EQ(fake.backend->counts(0).discarded, 0);
  EXPECT_GE(fake.backend->counts(1).prepared, 2) << "each step tries it";
  EXPECT_EQ(fake.backend->counts(1).discarded, fake.backend->counts(1).prepared);
}

TEST(Autotuner, TrialsLeaveNoMemoryBehind) {
  const auto bytes_after = [](Tuning tuning) {
    const FakeDevice fake{misjudged()};
    Graph graph{"g", fake.device, {.tuning = tuning}};
    graph.output("y", matmul(softmax(graph.input("x", {2, 3})), graph.constant(fake.ones({3, 2}))));
    graph.build();
    EXPECT_EQ(fake.backend->counts(1).launched > 0, tuning == Tuning::measure);
    return fake.backend->live_bytes.load();
  };
  EXPECT_EQ(bytes_after(Tuning::measure), bytes_after(Tuning::off));
}

TEST(Autotuner, AGraphOpensALibraryOnlyIfItCanWin) {
  const auto tuned = [](double own_seconds) {
    const FakeDevice fake{
        {{.name = "fake.own", .seconds = own_seconds},
         {.name = "fake.library", .predicted_seconds = 5e-6, .seconds = 4e-6, .least_seconds = 3e-6, .vendor = true}}};
    Graph graph{"g", fake.device, {.tuning = Tuning::measure}};
    graph.output("y", matmul(graph.input("x", {2, 3}), graph.constant(fake.ones({3, 2}))));
    graph.build();
    return std::pair{graph.explain({}).steps[0].route.chosen, fake.backend->counts(1).prepared > 0};
  };
  EXPECT_THAT(tuned(2e-6), testing::Pair("fake.own", false));
  EXPECT_THAT(tuned(3.5e-6), testing::Pair("fake.own", true));
  EXPECT_THAT(tuned(9e-6), testing::Pair("fake.library", true));
}

TEST(Autotuner, AutoMeasuresOnlyWhatHasRunLongerThanMeasuringTakes) {
  const FakeDevice fake{misjudged()};
  for (int i = 0; i < 10; ++i) multiply(fake, {});
  wait_for_background();
  EXPECT_EQ(fake.backend->counts(1).prepared, 0);
  for (int i = 0; i < 5000; ++i) {
    ASSERT_THAT(multiply(fake, {}), Each(3));
    wait_for_background();
  }
  EXPECT_EQ(why(fake, {}).chosen, "fake.outsider");
}

TEST(Autotuner, BackgroundTrialsTakeASmallShareOfTheCallsTime) {
  const FakeDevice fake{{{.name = "fake.a", .predicted_seconds = 1e-3, .seconds = 1e-3},
                         {.name = "fake.b", .predicted_seconds = 2e-3, .seconds = 0.9e-3}}};
  const auto tuner = product_tuner(fake);
  const int runs = use_until_finished(fake, *tuner);
  ASSERT_EQ(tuner->selection().name, "fake.b");
  EXPECT_LT(fake.backend->clock, 0.03 * runs * 1e-3) << "only trials advanced the clock";
}

TEST(Autotuner, NoCallWaitsForATrial) {
  const FakeDevice fake{misjudged()};
  const auto tuner = product_tuner(fake);
  while (fake.backend->counts(1).launched < 2) use_until_finished(fake, *tuner, 1);
  const int waits = fake.backend->synchronizations;
  const int launched = fake.backend->counts(1).launched;
  fake.backend->is_busy = true;
  use_until_finished(fake, *tuner, 2000);
  fake.backend->is_busy = false;
  EXPECT_EQ(fake.backend->synchronizations, waits);
  EXPECT_EQ(fake.backend->counts(1).launched, launched) << "one trial is in flight, so no other is queued";
}

TEST(Autotuner, ADeviceTunesOneProblemAtATimeAndOthersFinishOneThatIsNoLongerCalled) {
  const FakeDevice fake{misjudged()};
  const auto abandoned = product_tuner(fake, {}, 2);
  const auto busy = product_tuner(fake, {}, 3);
  while (fake.backend->counts(1).prepared == 0) use_until_finished(fake, *abandoned, 1);
  const int64_t bytes_of_one = fake.backend->live_bytes;
  use_until_finished(fake, *busy, 500);
  ASSERT_FALSE(abandoned->is_finished());
  EXPECT_EQ(fake.backend->live_bytes, bytes_of_one);

  const auto before = busy->current();
  use_until_finished(fake, *busy);
  EXPECT_EQ(abandoned->selection().name, "fake.outsider");
  EXPECT_TRUE(busy->is_finished() && busy->has_changed(*before));
  EXPECT_FALSE(busy->has_changed(*busy->current()));
  EXPECT_EQ(fake.backend->live_bytes, 0);
}

TEST(Autotuner, OneThatIsDestroyedWhileItTunesFreesItsMemoryAndTheDevice) {
  const FakeDevice fake{misjudged()};
  auto first = product_tuner(fake);
  while (fake.backend->live_bytes == 0) use_until_finished(fake, *first, 1);
  first.reset();
  EXPECT_EQ(fake.backend->live_bytes, 0);
  const auto second = product_tuner(fake);
  use_until_finished(fake, *second);
  EXPECT_EQ(second->selection().name, "fake.outsider");
}

TEST(Autotuner, NoiseDoesNotReplaceARouteButAGainAboveItDoes) {
  // "fake.jittery" varies by 20% either way, so even with a slower mean, its best time can beat "fake.steady".
  const auto wins_of = [](double mean_seconds) {
    int wins = 0;
    for (unsigned seed = 1; seed <= 20; ++seed) {
      FakeBackend* backend = nullptr;
      std::mt19937 random{seed};
      const auto jitter = [&](const Problem&, const Arguments&) {
        backend->clock += mean_seconds * 0.4 * static_cast<double>(random()) / std::mt19937::max();
      };
      const FakeDevice fake{
          {{.name = "fake.steady", .predicted_seconds = 1e-3, .seconds = 1e-3},
           {.name = "fake.jittery", .predicted_seconds = 2e-3, .seconds = 0.8 * mean_seconds, .sabotage = jitter}}};
      backend = fake.backend.get();
      wins += why(fake, {.tuning = Tuning::measure}).chosen == "fake.jittery" ? 1 : 0;
    }
    return wins;
  };
  EXPECT_EQ(wins_of(1.15e-3), 0);
  EXPECT_EQ(wins_of(0.8e-3), 20);
}

TEST(Autotuner, AClockThatDriftsFavoursNobody) {
  for (const auto& [seconds, expected] : {std::pair{1.08e-3, "fake.a"}, {0.92e-3, "fake.b"}}) {
    FakeBackend* backend = nullptr;
    double warming_up = 2;  // Each launch is faster than the one before.
    const auto takes = [&](double base) {
      return [&, base](const Problem&, const Arguments&) {
        warming_up *= 0.98;
        backend->clock += base * warming_up;
      };
    };
    const FakeDevice fake{{{.name = "fake.a", .predicted_seconds = 1e-3, .seconds = 0, .sabotage = takes(1e-3)},
                           {.name = "fake.b", .predicted_seconds = 2e-3, .seconds = 0, .sabotage = takes(seconds)}}};
    backend = fake.backend.get();
    EXPECT_EQ(why(fake, {.tuning = Tuning::measure}).chosen, expected);
  }
}

TEST(Autotuner, ChoosesTheBestOfManyCloseRoutes) {
  std::vector<FakeRoute> routes;
  routes.reserve(20);
  for (int i = 0; i < 20; ++i) {
    routes.push_back({.name = formatted("fake.family{}/{}", i % 4, i),
                      .predicted_seconds = 1e-3 * (1 + (0.05 * i)),
                      .seconds = 1e-3 * (1 + (0.02 * ((7 * i + 9) % 20)))});
  }
  EXPECT_EQ(why(FakeDevice{routes}, {.tuning = Tuning::measure}).chosen, "fake.family1/13");
}

TEST(Autotuner, APredictionThatIsNotFiniteDoesNoHarm) {
  for (const double broken : {nan, HUGE_VAL, -HUGE_VAL}) {
    const FakeDevice fake{{{.name = "fake.unknown", .predicted_seconds = broken, .seconds = 1e-3},
                           {.name = "fake.known", .predicted_seconds = 2e-3, .seconds = 2e-3}}};
    EXPECT_EQ(why(fake, {.tuning = Tuning::off}).chosen, "fake.known");
    const auto tuner = product_tuner(fake);
    EXPECT_GT(use_until_finished(fake, *tuner), 10);
    EXPECT_EQ(tuner->selection().name, "fake.unknown");

    const FakeDevice alone{{{.name = "fake.unknown", .predicted_seconds = broken}}};
    EXPECT_TRUE(std::isfinite(why(alone, {}).candidates.at(0).microseconds));
    EXPECT_THAT(multiply(alone, {}), Each(3));
  }
}

TEST(Autotuner, TheReferenceOverrulesTenVariantsThatAgreeWithEachOther) {
  const Explanation first = why(FakeDevice{ten_wrong_and_one_right(), "outvoted"}, {.tuning = Tuning::measure});
  EXPECT_EQ(first.chosen, "fake.library");
  const Explanation later = why(FakeDevice{ten_wrong_and_one_right(), "outvoted"}, {});
  EXPECT_EQ(later.chosen, "fake.library");
  EXPECT_EQ(later.refused.size(), 10);
}

TEST(Autotuner, WhereTheReferenceIsTooSlowAFamilyHasOneVoteAndNoBanIsStored) {
  // The input is one broadcast row that is too long for the reference to evaluate. The routes only write a made-up sum.
  const auto writes = [](float value) {
    return [value](const Problem&, const Arguments& arguments) {
      *reinterpret_cast<float*>(arguments.operands.back().pointer()) = value;
    };
  };
  std::vector<FakeRoute> routes{{.name = "fake.a", .seconds = 2e-6, .sabotage = writes(1)},
                                {.name = "fake.b", .seconds = 3e-6, .sabotage = writes(1)}};
  for (int i = 0; i < 5; ++i) routes.push_back({.name = "fake.own/" + std::to_string(i), .sabotage = writes(2)});
  for (FakeRoute& route : routes) route.computes = false;
  const lower::ReduceAxes sum{lower::Statistic::sum, lower::AxisList::of("sum", {0})};
  const Problem problem = simplify(lower_fixed(sum, std::array{cases::strided(DType::f32, {1 << 23}, {0})}).problem);
  const auto explained = [&] {
    const FakeDevice fake{routes, "votes"};
    return std::make_shared<Autotuner>(fake.device, problem, Preference{.tuning = Tuning::measure}, Logger{})
        ->explain();
  };
  const Explanation first = explained();
  EXPECT_EQ(first.chosen, "fake.a");
  EXPECT_EQ(first.refused.size(), 5);
  const Explanation later = explained();
  EXPECT_EQ(later.chosen, "fake.a");
  EXPECT_THAT(later.refused, testing::IsEmpty());
}

TEST(Autotuner, TheReferenceGivesOneElementAsItGivesThemAll) {
  int compared = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Case drawn = random_case(seed);
    const Problem& problem = drawn.problem;
    const auto is_large = [](const Operand& input) { return element_count(input.shape) > 4000; };
    if (std::ranges::any_of(problem.inputs, is_large) || is_large(problem.outputs.back().operand)) continue;
    std::mt19937 random{static_cast<unsigned>(seed)};
    std::vector<std::vector<std::byte>> arrays;
    std::vector<const std::byte*> inputs;
    for (const Operand& input : problem.inputs) {
      const auto [first, last] = reach_of(input);
      const int64_t size = size_of(input.dtype);
      std::byte* data = arrays.emplace_back((last - first) * size).data();
      for (int64_t i = 0; i < last - first; ++i) store_real(input.dtype, data + (i * size), random() % 7);
      inputs.push_back(data - (first * size));
    }
    const reference::Numbers all = reference::evaluate(problem, inputs, drawn.scalars).back();
    for (int i = 0; i < 3 && !all.empty(); ++i, ++compared) {
      const auto position = static_cast<int64_t>(random() % all.size());
      const auto one = reference::evaluate_element(problem, inputs, drawn.scalars, std::ssize(problem.outputs) - 1,
                                                   index_at(position, problem.outputs.back().operand.shape));
      ASSERT_THAT(one.value().real, testing::NanSensitiveDoubleEq(all[position].real)) << drawn.name;
    }
  }
  EXPECT_GT(compared, 150);
}

TEST(Autotuner, AStepInAnEpilogueDoesNotMakeRightRoutesDisagree) {
  const Warnings warnings;
  Graph graph{"g", Device::cpu(), {.tuning = Tuning::measure, .logger = warnings.logger()}};
  graph.output("y", cast(matmul(graph.input("x", {256, 2048}), graph.input("w", {2048, 256})) * 100, DType::i8));
  graph.build();
  const Explanation product = graph.explain().steps.at(0).route;
  if (product.candidates.size() < 2) GTEST_SKIP() << "this machine has only one route for the product";
  EXPECT_GE(std::ranges::count(product.candidates, true, &Candidate::measured), 2);
  EXPECT_EQ(warnings.text(), "");
}

TEST(Autotuner, AWinnerThatSlowsTheGraphGivesWayAndNoTimeIsMadeUp) {
  const std::vector<FakeRoute> routes{{.name = "fake.untuned", .predicted_seconds = 1e-5, .seconds = 2e-5},
                                      {.name = "fake.fast_alone", .predicted_seconds = 2e-5, .seconds = 1e-5}};
  const FakeDevice fake{routes, "in place"};
  const auto record = [&](const Autotuner&, const std::shared_ptr<const Selection>& selection) -> TimedWork {
    return [&, selection](StreamState&) { fake.backend->clock += selection->name == "fake.untuned" ? 100e-6 : 110e-6; };
  };
  const auto tuner = product_tuner(fake, {.context = "one graph"});
  use_until_finished(fake, *tuner, 1'000'000, {100e-6, record});

  const Explanation stored = product_tuner(FakeDevice{routes, "in place"}, {.context = "one graph"})->explain();
  EXPECT_EQ(stored.chosen, "fake.untuned");
  EXPECT_TRUE(stored.candidates.at(0).measured);
  EXPECT_NEAR(stored.candidates.at(0).microseconds, 10, 1e-6);
  EXPECT_NEAR(stored.candidates.at(1).microseconds, 20, 1e-6);
  EXPECT_FALSE(product_tuner(fake, {.context = "another graph"})->is_finished());
}

TEST(Autotuner, RoutesAreTimedInPlaceBetweenNeighboursThatAreTunedAlready) {
  const FakeDevice fake{misjudged()};
  const std::vector steps{product_tuner(fake, {.tuning = Tuning::measure}, 2),
                          product_tuner(fake, {.tuning = Tuning::measure}, 3)};
  std::vector<std::string> neighbours;
  const auto record = [&](const Autotuner& tuned, const std::shared_ptr<const Selection>&) -> TimedWork {
    neighbours.push_back(steps[&tuned == steps[0].get() ? 1 : 0]->selection().name);
    return [](StreamState&) {};
  };
  Autotuner::tune_now(steps, {}, {100e-6, record});
  EXPECT_EQ(neighbours.size(), 4) << "each problem tries its winner and its untuned route";
  EXPECT_THAT(neighbours, Each("fake.outsider"));
}

TEST(Autotuner, AMeasurementOfTheFirstReleaseIsNeitherUsedNorAnError) {
  const FakeDevice fake{misjudged()};
  DeviceState& device = Internal::state(fake.device);
  const Problem problem = product_tuner(fake)->problem();
  device.store().put(
      "routes", device.store_prefix() + "\n\n" + key_of(problem),
      R"({"seconds": {"fake.outsider": 1e-9}, "queueing": {}, "dropped": {"fake.favourite": "outvoted"}})");
  const Warnings warnings;
  const auto tuner = std::make_shared<Autotuner>(fake.device, problem, Preference{}, warnings.logger());
  EXPECT_EQ(tuner->selection().name, "fake.favourite");
  EXPECT_FALSE(tuner->is_finished());
  EXPECT_EQ(warnings.text(), "");
}

TEST(Autotuner, ProgressMayUseTheAutotunersAndMayStopThem) {
  const FakeDevice fake{misjudged()};
  const auto first = product_tuner(fake, {.tuning = Tuning::measure}, 2);
  const auto second = product_tuner(fake, {.tuning = Tuning::measure}, 3);
  const std::vector<std::shared_ptr<Autotuner>> steps{first, nullptr, second, first};
  const auto stop_after_one = [&](int done, int total) {
    EXPECT_EQ(total, 2);
    if (done == 1) throw std::runtime_error{first->current()->name};
  };
  EXPECT_EQ(message_of<std::runtime_error>([&] { Autotuner::tune_now(steps, stop_after_one); }), "fake.outsider");
  EXPECT_FALSE(second->is_finished());
  Autotuner::tune_now(steps);
  EXPECT_EQ(second->selection().name, "fake.outsider");
}

TEST(Autotuner, AGraphMovesToMeasuredRoutesWhileItRuns) {
  std::vector<FakeRoute> routes = misjudged();
  routes[1].vendor = false;
  const FakeDevice fake{routes};
  Graph graph{"g", fake.device};
  graph.output("y", matmul(graph.input("x", {"rows", 3}), graph.constant(fake.ones({3, 2}))));
  graph.build();
  const auto run_each_size = [&] {
    for (const int64_t rows : {2, 70}) {
      ASSERT_THAT(values_of(graph.run({{"x", fake.ones({rows, 3})}}).at("y")), Each(3));
      wait_for_background();
    }
  };
  int rounds_without_the_favourite = 0;
  for (int round = 0; round < 20'000 && rounds_without_the_favourite < 10; ++round) {
    const int before = fake.backend->counts(0).launched;
    run_each_size();
    rounds_without_the_favourite += fake.backend->counts(0).launched == before ? 1 : 0;
  }
  EXPECT_EQ(rounds_without_the_favourite, 10);
}

}  // namespace
}  // namespace baton::test
