// Faults that other libraries have shipped. Each runs on every route: by itself, and in a graph with and without
// passes.
#include <cmath>
#include <utility>

#include "core/layout.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using Inputs = std::vector<Tensor>;

// By way of bool, `x * data` and `full(shape, "0.5")` would compute with 1.
static_assert(!std::constructible_from<Scalar, const char*> && !std::constructible_from<Argument, float*>);

struct Pitfall {
  /// On the host. In a graph the first is an input, and the rest are constants.
  Inputs inputs;
  /// Passes `call`, and so the route under test, to its first op.
  std::function<Tensor(const Inputs& x, const CallOptions& call)> compute;
  Dims shape;
  Values expected;  ///< Repeated to fill the shape.
  DType dtype = DType::f32;
  double start = nan;  ///< The output's initial value.
  double tolerance = 0;
};

Tensor host(const Dims& shape, const Values& values, DType dtype = DType::f32) {
  return cast(view(values, shape), dtype);
}
Tensor all(const Dims& shape, double value, DType dtype = DType::f32) { return Tensor::full(shape, value, dtype); }

auto product_with(const MatmulOptions& options) {
  return [=](const Inputs& x, const CallOptions& call) { return matmul(x[0], x[1], options, call); };
}

class Pitfalls : public OnDevice {
 protected:
  void expect_avoided(const Pitfall& pitfall) const {
    Inputs inputs;
    for (const Tensor& input : pitfall.inputs) inputs.push_back(input.to(device()));
    expect_avoided(pitfall, inputs);
  }

  /// `inputs` are already on the device, in the layout under test.
  void expect_avoided(const Pitfall& pitfall, const Inputs& inputs) const {
    const auto compute = [&](const Inputs& x, CallOptions call, const Tensor& out) {
      call.out = out;
      pitfall.compute(x, call);
    };
    on_each_route(
        [&](const CallOptions& call) { compute(inputs, call, full(pitfall.shape, 0, pitfall.dtype)); },
        [&](const CallOptions& call) { check(pitfall, [&](const Tensor& out) { compute(inputs, call, out); }); });

    for (const Passes& passes : {Passes{}, Passes::none()}) {
      SCOPED_TRACE(passes.fuse ? "in a graph" : "in a graph without passes");
      const auto graph_for = [&](const std::string& route, const Tensor& out) {
        Graph graph{"pitfall", device(), {.tuning = Tuning::off, .passes = passes}};
        Inputs x{graph.input("x", {inputs[0].shape().begin(), inputs[0].shape().end()}, inputs[0].dtype())};
        for (const Tensor& weight : std::span{inputs}.subspan(1)) x.push_back(graph.constant(weight));
        compute(x, {.route = route}, out);
        graph.build();
        return graph;
      };
      const Tensors given{{"x", inputs[0]}};
      const GraphExplanation plan = graph_for("", full(pitfall.shape, 0, pitfall.dtype)).explain(given);
      for (const Candidate& candidate : plan.steps.at(0).route.candidates) {
        SCOPED_TRACE(candidate.name);
        // A graph is first planned for a dense input, which a route for a strided or offset input may refuse.
        const std::string route = inputs[0].is_contiguous() && inputs[0].byte_offset() == 0 ? candidate.name : "";
        const auto run = [&](const Tensor& out) { graph_for(route, out).run(given); };
        if (!candidate.vendor || exists(run, pitfall)) check(pitfall, run);
        if (route.empty()) break;
      }
    }
  }

 private:
  /// A vendor's library may have fewer algorithms than were offered.
  bool exists(const std::function<void(const Tensor&)>& run, const Pitfall& pitfall) const {
    return message_of<DeviceError>([&] { run(full(pitfall.shape, 0, pitfall.dtype)); }) == "nothing was thrown";
  }

  void check(const Pitfall& pitfall, const std::function<void(const Tensor& out)>& write) const {
    constexpr int64_t guard = 64;
    const int64_t count = element_count(pitfall.shape);
    const Tensor whole = full({guard + count + guard}, 7, pitfall.dtype);
    const Tensor out = whole.slice(0, guard, guard + count).reshape(pitfall.shape);
    copy(full({}, pitfall.start, pitfall.dtype), out);
    write(out);
    const Values actual = values_of(whole);
    for (int64_t i = -guard; i < count + guard; ++i) {
      const double expected = i < 0 || i >= count ? 7 : pitfall.expected[i % pitfall.expected.size()];
      const double value = actual[guard + i];
      if (std::abs(value - expected) <= pitfall.tolerance || (std::isnan(value) && std::isnan(expected))) continue;
      FAIL() << "element " << i << " is " << value << ", not " << expected;
    }
  }
};
BATON_ON_EACH_DEVICE(Pitfalls);

TEST_P(Pitfalls, BetaZeroIgnoresNanInOutput) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    expect_avoided({{all({2, 3}, 1, dtype), all({3, 2}, 1, dtype)}, product_with({}), {2, 2}, {3}, dtype});
    expect_avoided({{all({1, 3}, 1, dtype), all({3, 2}, 1, dtype)}, product_with({}), {1, 2}, {3}, dtype});
    // A small output with a long k, so that GPUs use split-K.
    expect_avoided({{all({8, 8192}, 1, dtype), all({8192, 8}, 1, dtype)}, product_with({}), {8, 8}, {8192}, dtype});
  }
}

TEST_P(Pitfalls, AnEmptyInnerSizeLeavesOnlyBeta) {
  for (const double beta : {0.5, 0.0}) {
    expect_avoided({{all({2, 0}, 1), all({0, 3}, 1)}, product_with({.beta = beta}), {2, 3}, {4 * beta}, DType::f32, 4});
  }
}

TEST_P(Pitfalls, AStridedOutputChangesOnlyItsView) {
  const auto into_columns = [](const Inputs& x, CallOptions call) {
    call.out = call.out->slice(1, 2, 4);
    return matmul(x[0], x[1], {}, call);
  };
  expect_avoided({{all({2, 3}, 1), all({3, 2}, 1)}, into_columns, {2, 6}, {9, 9, 3, 3, 9, 9}, DType::f32, 9});
}

TEST_P(Pitfalls, IndicesPassSixteenBits) {
  // The Metal test double runs one thread at a time, so it gets fewer rows.
  const int64_t rows = GetParam() == "metal" ? 3 : 1025;
  const Tensor product = matmul(full({rows, 1}, 1), make({1, 32769}, counting(32769)));
  EXPECT_THAT(values_of(product.slice(0, rows - 1, rows)), are(counting(32769)));
  expect_avoided({{all({3, 1}, 1), host({1, 32769}, counting(32769))}, product_with({}), {3, 32769}, counting(32769)});
}

TEST_P(Pitfalls, F32StaysF32EvenAfterTuningWithTf32) {
  const Tensor identity = cast(equal(host({256, 1}, counting(256)), host({256}, counting(256))), DType::f32);
  const Tensor a = full({256, 256}, 1024.5);
  matmul(a, identity.to(device()), {.precision = Precision::tf32}, {.tuning = Tuning::measure});
  EXPECT_THAT(values_of(matmul(a, identity.to(device()), {}, {.tuning = Tuning::measure})), testing::Each(1024.5));
  expect_avoided({{a, identity}, product_with({}), {256, 256}, {1024.5}});
}

TEST_P(Pitfalls, SixteenBitInputsAccumulateInF32) {
  const Inputs sixteens(2, all({8, 4096}, 16, DType::f16));
  expect_avoided({sixteens, product_with({.transpose_b = true}), {8, 8}, {1048576}});
  expect_avoided({sixteens, product_with({.transpose_b = true, .alpha = 1.0 / 1024}), {8, 8}, {1024}, DType::f16});
}

TEST_P(Pitfalls, WideLoadsTakeUnalignedRows) {
  const Tensor b = full({64, 64}, 1, DType::f16);
  const Tensor moved = full({4097}, 1, DType::f16).slice(0, 1, std::nullopt).reshape({64, 64});
  for (const Tensor& a : {b, moved, full({64, 65}, 1, DType::f16).slice(1, 0, 64)})
    expect_avoided({{}, product_with({}), {64, 64}, {64}, DType::f16}, {a, b});
}

TEST_P(Pitfalls, PaddingMayBeUneven) {
  const auto convolve = [](const Inputs& x, const CallOptions& call) {
    return conv2d(x[0], x[1], {}, {.padding = {0, 0, 1, 2}}, call);
  };
  expect_avoided({{all({1, 1, 2, 8}, 1), all({1, 1, 2, 4}, 1)}, convolve, {1, 1, 1, 8}, {6, 8, 8, 8, 8, 8, 6, 4}});
}

TEST_P(Pitfalls, TheLastPoolingWindowStopsAtThePaddingsEnd) {
  const Inputs image{host({1, 1, 5}, {1, 2, 3, 4, 5})};
  const auto average = [](const Inputs& x, const CallOptions& call) {
    return avg_pool2d(x[0], {1, 4}, {.stride = Pair{1, 2}, .padding = {0, 1}, .ceil_mode = true}, call);
  };
  const auto greatest = [](const Inputs& x, const CallOptions& call) {
    return max_pool2d(x[0], {1, 2}, {.padding = {0, 1}, .ceil_mode = true}, call);
  };
  expect_avoided(
      {.inputs = image, .compute = average, .shape = {1, 1, 3}, .expected = {1.5, 3.5, 3}, .tolerance = 1e-6});
  expect_avoided({image, greatest, {1, 1, 3}, {1, 3, 5}});
}

TEST_P(Pitfalls, NanGoesThroughPoolingAndRelu) {
  const auto pool = [](const Inputs& x, const CallOptions& call) { return max_pool2d(x[0], {1, 2}, {}, call); };
  expect_avoided({{host({1, 1, 4}, {1, nan, 5, 6})}, pool, {1, 1, 2}, {nan, 6}, DType::f32, 9});

  Values values(17, -1);
  Values expected(17, 0);
  values[16] = expected[16] = nan;
  const auto alone = [](const Inputs& x, const CallOptions& call) { return relu(x[0], call); };
  const auto as_epilogue = [](const Inputs& x, CallOptions call) {
    const std::optional<Tensor> out = std::exchange(call.out, std::nullopt);
    return relu(matmul(x[0], x[1], {}, call), {.out = out});
  };
  expect_avoided({{host({17}, values)}, alone, {17}, expected, DType::f32, 9});
  expect_avoided({{all({1, 1}, 1), host({1, 17}, values)}, as_epilogue, {1, 17}, expected, DType::f32, 9});
}

TEST_P(Pitfalls, ASmallVarianceSurvivesALargeMean) {
  expect_avoided({.inputs = {host({4}, {50000, 50001, 50002, 50003})},
                  .compute = [](const Inputs& x, const CallOptions& call) { return layer_norm(x[0], {4}, {}, call); },
                  .shape = {4},
                  .expected = {-1.34164, -0.44721, 0.44721, 1.34164},
                  .tolerance = 2e-5});
}

TEST_P(Pitfalls, TanhGeluDoesNotOverflow) {
  expect_avoided({.inputs = {host({4}, {-100, -12, 12, 100})},
                  .compute = [](const Inputs& x, const CallOptions& call) { return gelu_tanh(x[0], call); },
                  .shape = {4},
                  .expected = {0, 0, 12, 100},
                  .tolerance = 1e-5});
}

TEST_P(Pitfalls, AWholeQuotientIsExact) {
  const auto floored_quotient = [](const Inputs& x, CallOptions call) {
    const std::optional<Tensor> out = std::exchange(call.out, std::nullopt);
    return floor(divide(x[0], x[1], call), {.out = out});
  };
  Values divisors = counting(300);
  for (double& divisor : divisors) divisor += 1;
  for (const DType dtype : {DType::f32, DType::f16}) {
    expect_avoided({.inputs = {host({300}, divisors, dtype) * 5, host({300}, divisors, dtype)},
                    .compute = floored_quotient,
                    .shape = {300},
                    .expected = {5},
                    .dtype = dtype});
  }
}

TEST_P(Pitfalls, FoldingLeavesSharedWeightsAlone) {
  const auto two_branches = [](const Inputs& x, CallOptions call) {
    const std::optional<Tensor> out = std::exchange(call.out, std::nullopt);
    const auto branch = [&](const Tensor& scale, const CallOptions& route) {
      const Tensor y = conv2d(x[0], x[1], x[2], {}, route);
      return batch_norm(y, x[2] - 1, x[2], {.weight = scale, .eps = 0}).reshape({1});
    };
    const Tensor first = branch(x[3], call);
    copy(first, out->slice(0, 0, 1));
    copy(branch(x[4], {}), out->slice(0, 1, 2));
    copy(x[1].reshape({1}), out->slice(0, 2, 3));
    return *out;
  };
  expect_avoided({{all({1, 1, 1, 1}, 1), all({1, 1, 1, 1}, 2), all({1}, 1), all({1}, 3), all({1}, 5)},
                  two_branches,
                  {3},
                  {9, 15, 2}});
}

TEST_P(Pitfalls, AnOutputThatOverlapsAnInputGetsTheRightAnswer) {
  using Op = std::function<Tensor(const Tensor&, const Tensor&, const CallOptions&)>;
  const std::vector<Op> ops{[](auto& a, auto& b, auto& call) { return matmul(a, b, {}, call); },
                            [](auto& a, auto& b, auto& call) { return add(a, b, call); },
                            [](auto& a, auto&, auto& call) { return softmax(a, 0, call); },
                            [](auto& a, auto& b, auto& call) { return attention(a, b, a, {}, call); },
                            [](auto& a, auto& b, auto& call) { return conv1d(a, b.reshape({8, 8, 1}), {}, {}, call); }};
  const auto square_at = [](const Tensor& memory, int64_t place) {
    const Tensor square = memory.slice(0, place / 2 * 24, (place / 2 * 24) + 64).reshape({8, 8});
    return place % 2 == 0 ? square : square.transpose().slice(0, std::nullopt, std::nullopt, -1);
  };
  for (const Op& op : ops) {
    for (int64_t places = 0; places < 64; places += 5) {
      const Tensor memory = seeded({88});
      const Tensor a = square_at(memory, places % 4);
      const Tensor b = square_at(memory, places / 4 % 4);
      const Values expected = values_of(op(a, b, {}));
      EXPECT_THAT(values_of(op(a, b, {.out = square_at(memory, places / 16)})), are(expected, 1e-5)) << places;
    }
  }
}

}  // namespace
}  // namespace baton::test
