// Scans, sorts and scatters.
#include <limits>

#include "check/cases.hpp"
#include "core/text.hpp"
#include "problem/lower/ordering.hpp"

namespace baton::cases {
namespace {

using enum DType;

/// Input `input` takes these values in turn.
Case with_cycle(Case base, int input, std::vector<double> values) {
  base.data = [input, values = std::move(values)](int slot, int64_t position) {
    return slot == input ? std::optional{values[position % std::ssize(values)]} : std::nullopt;
  };
  return base;
}

void add_scans(std::vector<Case>& all) {
  using enum Accumulation;
  using lower::Cumulate;
  constexpr double infinity = std::numeric_limits<double>::infinity();
  all.push_back(of("one long row", Cumulate{0, sum}, {dense(f32, {20011})}));
  all.push_back(of("a middle axis, exclusive", Cumulate{1, sum, true}, {dense(f16, {3, 130, 17})}));
  all.push_back(
      with_epilogue(of("reversed", Cumulate{-1, sum, false, true}, {strided(f32, {5, 200}, {1, -5})}), "relu", true));
  all.push_back(with_nans(of("both flags", Cumulate{-1, sum, true, true}, {dense(f32, {40, 9})}), 100));
  all.push_back(of("long rows, both flags", Cumulate{-1, sum, true, true}, {dense(i32, {3, 2500})}));
  all.push_back(of("the first axis, reversed", Cumulate{0, sum, false, true}, {dense(f32, {50, 3, 701})}));
  all.push_back(of("the first axis, both flags", Cumulate{0, sum, true, true}, {dense(i64, {9, 20})}));
  all.push_back(of("one column", Cumulate{1, product, true}, {dense(f64, {7, 1})}));
  all.push_back(with_cycle(of("product", Cumulate{1, product}, {dense(f32, {2, 150})}), 0, {1.25, -0.75, 1.1}));
  all.push_back(of("a product that wraps", Cumulate{0, product}, {dense(i32, {70, 3})}));
  all.push_back(of("sum", Cumulate{1, sum}, {dense(i64, {2, 300})}));
  all.push_back(with_cycle(of("log-sum-exp", Cumulate{1, log_sum_exp}, {dense(f32, {3, 100})}), 0,
                           {-infinity, -infinity, 2, 90, -3, 0.5, 0.5}));
}

void add_sorts(std::vector<Case>& all) {
  using lower::Argsort;
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const std::vector<double> edges{0.0, std::numeric_limits<double>::quiet_NaN(), -0.0, infinity, -1, -infinity, 1};
  for (const bool descending : {false, true}) {
    all.push_back(with_cycle(
        of(formatted("ties and NaN, descending {}", descending), Argsort{1, 150, descending}, {dense(f32, {2, 150})}),
        0, edges));
    for (const int64_t count : {25, 40}) {
      const Argsort top{1, count, descending};
      all.push_back(with_cycle(
          of(formatted("{} with ties and NaN, descending {}", count, descending), top, {dense(f32, {2, 150})}), 0,
          edges));
    }
  }
  all.push_back(of("the top 5", Argsort{1, 5, true}, {dense(f32, {3, 2100})}));
  all.push_back(of("the top 200", Argsort{0, 200, true}, {dense(f16, {1500})}));
  all.push_back(of("short columns", Argsort{1, 2}, {dense(i32, {4, 7, 33})}));
  all.push_back(of("one key", Argsort{1, 1}, {dense(f64, {3, 1})}));
  all.push_back(of("as i32", Argsort{1, 40}, {strided(i64, {2, 40}, {40, -1})}, {}, dense(i32, {2, 40})));
  all.push_back(with_cycle(of("past 2^63", Argsort{0, 6}, {dense(u64, {9})}), 0, {0x1p63, 3, 0x1.8p63, 0}));
}

void add_scatters(std::vector<Case>& all) {
  using enum ScatterReduction;
  constexpr int indices = 2;
  const std::vector<double> repeated{3, -1, 3, 0, 9, -7, 6, 3, -8, 1, 1};  // Two are out of range for 7 rows.
  for (const ScatterReduction reduction : {replace, add, multiply, max, min}) {
    const Case slices =
        of(formatted("rows, reduction {}", static_cast<int>(reduction)), lower::ScatterSlices{reduction},
           {dense(f32, {7, 19}), dense(f32, {5, 9, 19}), dense(i64, {5, 9})});
    all.push_back(with_cycle(slices, indices, repeated));
  }
  const auto add_elements = [&](DType dtype, ScatterReduction reduction, const Dims& shape) {
    const Operand data = strided(dtype, {3, 7, 5}, {1, 15, 3});
    all.push_back(with_cycle(of(formatted("elements of {}, {}", dtype, shape), lower::ScatterElements{1, reduction},
                                {data, dense(dtype, shape), dense(i32, shape)}),
                             indices, repeated));
  };
  add_elements(f16, add, {2, 40, 4});
  add_elements(boolean, replace, {3, 2, 5});
  add_elements(i64, multiply, {3, 9, 1});
  add_elements(f32, replace, {3, 0, 5});

  Case cache = of("rows in place", lower::ScatterSlices{},
                  {dense(f16, {7, 2, 12}), strided(f16, {4, 2, 12}, {12, 50, 1}), dense(i64, {4})});
  cache.problem.outputs.front().overwrites = 0;
  all.push_back(with_cycle(cache, indices, {3, 9, 0, 6}));
}

}  // namespace

void add_ordering_cases(std::vector<Case>& all) {
  add_scans(all);
  add_sorts(all);
  add_scatters(all);
}

}  // namespace baton::cases
