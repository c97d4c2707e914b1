// What a graph with free axes needs of the back end: a known route again at new sizes, and weights that are held once.
#include <set>

#include "cpu/random_routes.hpp"
#include "problem/simplify.hpp"

namespace baton::cpu {
namespace {

using namespace cases;
using enum DType;

class Binding : public RandomRoutes {
 protected:
  Offers offers_for(const Case& test_case, std::string_view wanted = {}) const {
    Offers offers{.wanted = wanted};
    backend_->offer(simplify(test_case.problem), offers);
    return offers;
  }

  /// The forms in which the routes of `case_of(size)` read their second operand, over sizes from 1 up.
  std::set<std::string> weight_formats(const std::function<Case(int64_t)>& case_of) {
    std::set<std::string> formats;
    for (const int64_t size : {1, 2, 7, 16, 40, 300}) {
      Case sized = case_of(size);
      sized.problem.inputs[1].shared_by_shapes = true;
      const Offers offers = offers_for(sized);
      EXPECT_FALSE(offers.routes.empty()) << sized.name;
      for (const Route& route : offers.routes) {
        const std::vector<Packing> packings = route.vendor ? std::vector<Packing>{} : route.prepare().packings;
        formats.insert(packings.empty() ? "as it is" : packings.front().format);
      }
      if (size == 7) check(sized);
    }
    return formats;
  }

 private:
  std::shared_ptr<Backend> backend_ = make_backend(cramped());
};
BATON_FOR_EACH_INSTRUCTION_SET(Binding);

TEST_P(Binding, EachRouteIsOfferedAloneWhenItIsWanted) {
  for (const Case& test_case : standard_cases()) {
    for (const Route& route : offers_for(test_case).routes) {
      const Offers again = offers_for(test_case, route.name);
      ASSERT_EQ(again.routes.size(), 1) << test_case.name << " by " << route.name;
      EXPECT_EQ(again.routes[0].name, route.name);
      EXPECT_EQ(again.routes[0].predicted_seconds, route.predicted_seconds);
    }
  }
}

TEST_P(Binding, AWantedRouteIsOfferedWhereItWouldBePruned) {
  const Case large = of("", lower::Product{}, {dense(f32, {300, 200}), dense(f32, {200, 300})});
  const Case tall = of("", lower::Product{}, {dense(f32, {300, 8}), dense(f32, {8, 8})});
  const Case few = of("", lower::Elementwise{&function_named("abs")}, {dense(f32, {3})});
  for (const auto& [test_case, name] : {std::pair{large, "cpu.matmul/in-place-1t"},
                                        {large, "cpu.matmul/packed-2t-swapped"},
                                        {tall, "cpu.small/3t"},
                                        {few, "cpu.map/3t"}}) {
    EXPECT_EQ(std::ranges::count(offers_for(test_case).routes, name, &Route::name), 0) << name;
    EXPECT_EQ(std::ranges::count(offers_for(test_case, name).routes, name, &Route::name), 1) << name;
  }
  for (const char* unknown : {"cpu.map/4t", "cpu.map/0t", "cpu.map/1tt", "cpu.map/", "cpu.reduce/1t"}) {
    EXPECT_TRUE(offers_for(few, unknown).routes.empty()) << unknown;
  }
}

TEST_P(Binding, ASharedMatrixHasOneFormatForEveryNumberOfRows) {
  for (const DType dtype : {f32, bf16, i8}) {
    for (const int64_t n : {3, 20, 400}) {
      for (const bool transpose_b : {false, true}) {
        const Operand b = constant(dense(dtype, transpose_b ? Dims{n, 24} : Dims{24, n}));
        const std::set formats = weight_formats([&](int64_t m) {
          return of("shared", lower::Product{.transpose_b = transpose_b}, {dense(dtype, {m, 24}), b});
        });
        EXPECT_EQ(formats.size(), 1) << testing::PrintToString(formats);
      }
    }
  }
}

TEST_P(Binding, ASharedFilterHasOneFormatForEveryImage) {
  for (const DType dtype : {f32, bf16}) {
    for (const Dims& filter : {Dims{24, 16, 3, 3}, Dims{16, 1, 3, 3}, Dims{16, 2, 3, 3}, Dims{1, 16, 3, 3}}) {
      const std::set formats = weight_formats([&](int64_t side) {
        return convolution({1, 16, side, side}, filter, {.padding = 1, .groups = 16 / filter[1]}, dtype);
      });
      EXPECT_EQ(formats.size(), 1) << testing::PrintToString(formats);
    }
  }
  EXPECT_TRUE(families_.contains("cpu.winograd"));
}

}  // namespace
}  // namespace baton::cpu
