// When two steps, such as a product and the norm after it, become one, on a device that has a route for any such pair.
#include "core/text.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

/// The parameter is the seconds that the fused route takes. The two unfused steps take 2e-6 together.
class Chains : public testing::TestWithParam<double> {
 protected:
  /// An input whose name starts with "past" makes the graph a decoder.
  Tensor input(const Dims& shape, const std::string& prefix = "x") {
    const std::string name = prefix + std::to_string(inputs_.size());
    inputs_.emplace(name, seeded_tensor(shape, DType::f32, ++seed_).to(fake_.device));
    return graph_.input(name, {shape.begin(), shape.end()});
  }
  Tensor constant(const Dims& shape) { return graph_.constant(seeded_tensor(shape, DType::f32, ++seed_)); }
  Tensor layer(const Tensor& x) { return linear(x, constant({8, 8}), constant({8})) * 3 + x; }

  /// Builds and runs the graph, and returns each step's ops. Checks the results against the reference, and that each
  /// chain took its faster route.
  std::vector<std::string> steps(const std::vector<Tensor>& outputs) {
    for (std::size_t i = 0; i < outputs.size(); ++i) graph_.output("y" + std::to_string(i), outputs[i]);
    graph_.build();
    const Tensors results = graph_.run(inputs_);
    for (const auto& [name, expected] : reference_outputs(graph_, inputs_))
      EXPECT_LE(relative_error(results.at(name), expected), 1e-5) << name;
    std::vector<std::string> names;
    for (const StepExplanation& step : graph_.explain(inputs_).steps) {
      names.push_back(joined(step.ops, "+"));
      if (step.route.problem.find(", then ") == std::string::npos) continue;
      EXPECT_EQ(step.route.chosen, GetParam() < 2e-6 ? "fake.fused" : "fake.single+apart");
    }
    return names;
  }

 private:
  FakeDevice fake_{{{.name = "fake.single"}, {.name = "fake.fused", .seconds = GetParam(), .takes_chains = true}}};
  Graph graph_{"g", fake_.device, {.tuning = Tuning::measure}};
  Tensors inputs_;
  std::uint64_t seed_ = 0;
};
INSTANTIATE_TEST_SUITE_P(Where, Chains, testing::Values(1e-6, 3e-6),
                         [](const auto& info) { return info.index == 0 ? "FusingGains" : "FusingLoses"; });

TEST_P(Chains, ANormJoinsTheProductBeforeIt) {
  const Tensor normed = layer_norm(layer(input({2, 3, 8})), {8}, {.weight = constant({8}), .eps = 0.5});
  EXPECT_THAT(steps({normed}), ElementsAre("linear+multiply+add+layer_norm"));
}

TEST_P(Chains, ASumThatALaterLayerAddsToIsStillStored) {
  const Tensor sum = layer(input({6, 8}));
  EXPECT_THAT(steps({matmul(layer_norm(sum, {8}), constant({8, 8})) + sum, sum}).size(), 2);
}

TEST_P(Chains, ADecodersGatedLayerIsTwoProductsWithPrologues) {
  const Tensor x = input({2, 3, 8}, "past");
  const Tensor normed = layer_norm(x, {8});
  const Tensor gated = sigmoid(matmul(normed, constant({8, 16}))) * matmul(normed, constant({8, 16}));
  EXPECT_THAT(steps({matmul(gated, constant({16, 8})) + x}),
              ElementsAre("layer_norm+matmul+matmul", "sigmoid+multiply+matmul+add"));
}

TEST_P(Chains, ElsewhereAGatedActivationStaysInTheEpilogues) {
  const Tensor normed = layer_norm(input({2, 3, 8}), {8});
  const Tensor gated = sigmoid(matmul(normed, constant({8, 16}))) * matmul(normed, constant({8, 16}));
  EXPECT_THAT(steps({matmul(gated, constant({16, 8}))}),
              testing::AllOf(testing::SizeIs(4), testing::Contains("layer_norm")));
}

TEST_P(Chains, InADecoderANormIsThePrologueOfTheFirstProductThatReadsIt) {
  const Tensor normed = layer_norm(input({2, 3, 8}, "past"), {8}, {.weight = constant({8}), .eps = 0.5});
  const Tensor gate = sigmoid(matmul(normed, constant({8, 5})) * 3);
  EXPECT_THAT(steps({gate * matmul(normed, constant({8, 5}))}),
              ElementsAre("layer_norm+matmul", "matmul+multiply+sigmoid+multiply"));
}

TEST_P(Chains, ANormThatAProductReadsInAnotherWayStaysApart) {
  const Tensor residual = layer_norm(input({8, 8}, "past"), {8});
  EXPECT_THAT(steps({matmul(constant({4, 8}), layer_norm(input({8, 8}), {8})),
                     matmul(layer_norm(input({8, 8}), {8}).transpose(0, 1), constant({8, 4})),
                     matmul(residual, constant({8, 8})) + residual}),
              testing::Each(testing::Not(testing::HasSubstr("layer_norm+"))));
}

TEST_P(Chains, OnlyTheMapOfItsQueriesIsThePrologueOfAnAttention) {
  const Tensor queries = (input({1, 3, 2, 4}) * input({3, 1, 4}) + 2).transpose(1, 2);
  EXPECT_THAT(steps({attention(queries, tanh(input({1, 2, 5, 4})), input({1, 2, 5, 4}))}),
              UnorderedElementsAre("tanh", "multiply+add+attention"));
}

TEST_P(Chains, APoolJoinsTheConvolutionBeforeIt) {
  const Tensor features = relu(conv2d(input({2, 3, 9, 8}), constant({4, 3, 3, 3}), constant({4})));
  EXPECT_THAT(steps({tanh(max_pool2d(features, 2))}), ElementsAre("conv2d+relu+max_pool2d+tanh"));
}

TEST_P(Chains, AFollowerThatSeesOtherRowsOrOnlyAPartStaysApart) {
  const Tensor image = conv2d(input({1, 3, 9, 8}), constant({4, 3, 3, 3}));
  EXPECT_THAT(steps({softmax(layer(input({8, 8})), 0), softmax(layer(input({6, 8})).slice(0, 1, 6)),
                     softmax(layer(input({6, 8})).reshape({3, 16})), max_pool2d(image, 2), image}),
              testing::Each(testing::Not(testing::ContainsRegex("[+](softmax|max_pool2d)"))));
}

TEST_P(Chains, APoolOfTheSameSizeLeavesAConvolutionThatOthersRead) {
  const Tensor image = conv2d(input({1, 3, 9, 8}), constant({4, 3, 3, 3}));
  const Tensor pooled = max_pool2d(image, 3, {.stride = 1, .padding = 1});
  EXPECT_THAT(steps({pooled, conv2d(image, constant({2, 4, 1, 1}))}),
              UnorderedElementsAre("conv2d", "max_pool2d", "conv2d"));
}

TEST_P(Chains, AnEmptyProductAndAFollowerWithItsOwnTuningStayApart) {
  EXPECT_THAT(steps({sum(matmul(input({4, 8}), input({8, 0})), {.axis = Dims{1}}),
                     softmax(layer(input({6, 8})), -1, {.tuning = Tuning::off})}),
              testing::IsSupersetOf({"sum", "softmax"}));
}

TEST_P(Chains, AProductThatAnEarlierStepReadsStaysInItsPlace) {
  const Tensor sum = layer(input({6, 8}));
  const Tensor earlier = matmul(sum, constant({8, 4}));
  EXPECT_THAT(steps({earlier, softmax(sum)}), UnorderedElementsAre("linear+multiply+add", "matmul", "softmax"));
}

}  // namespace
}  // namespace baton::test
