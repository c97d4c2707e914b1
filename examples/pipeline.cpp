// One graph with a kernel of our own, a fill, a copy and a model's layers: from camera bytes to class scores.
#include <baton/baton.hpp>
#include <cmath>
#include <iostream>

namespace {

using baton::DType;
using baton::Tensor;

constexpr int side = 32;

/// Turns a frame's bytes into floats, one group for each row.
baton::Kernel decoder_for(const baton::Device& device) {
  if (device.id().starts_with("cuda")) {
    return {device, "decode", R"(
      __global__ void decode(const unsigned char* frame, float* image, float gain) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        image[i] = frame[i] * gain;
      })"};
  }
  if (device.id().starts_with("metal")) {
    return {device, "decode", R"(
      kernel void decode(device const unsigned char* frame [[buffer(0)]], device float* image [[buffer(1)]],
                         constant float& gain [[buffer(2)]], uint i [[thread_position_in_grid]]) {
        image[i] = frame[i] * gain;
      })"};
  }
  return {"decode", 3, [](const baton::KernelGroup& group) {
            for (auto i = group.index.x * group.threads.x; i < (group.index.x + 1) * group.threads.x; ++i) {
              group.tensor<float>(1)[i] =
                  static_cast<float>(group.tensor<const std::uint8_t>(0)[i]) * group.scalar<float>(2);
            }
          }};
}

/// It stands in for `baton::load("classifier.onnx")`, which gives a graph too.
baton::Graph classifier() {
  baton::Graph model{"classifier", baton::Device::cpu()};
  const Tensor images = model.input("images", {"batch", 3, side, side});
  const Tensor features =
      baton::relu(baton::conv2d(images, model.constant(Tensor::full({16, 3, 3, 3}, 1, DType::f32))));
  model.output("scores", baton::linear(baton::mean(features, {.axis = {2, 3}}),
                                       model.constant(Tensor::full({10, 16}, 0.25, DType::f32))));
  return model;
}

}  // namespace

int main() try {
  baton::Graph graph{"camera"};
  const Tensor frame = graph.input("frame", {side, side, 3}, DType::u8);
  const Tensor batch = graph.scratch({2, side, side, 3});
  const Tensor latest_scores = Tensor::empty({10}, DType::f32, graph.device());

  // `reads` and `writes` tell Baton what each node touches, so no explicit dependency is needed.
  graph.add_kernel(decoder_for(graph.device()), side, side * 3,
                   {baton::reads(frame), baton::writes(batch.slice(0, 0, 1)), baton::parameter("gain", 1.0F / 255)});
  graph.add_fill(batch.slice(0, 1, 2), 0, side * side * 3 * sizeof(float));  // A black frame, as the baseline.
  const Tensor scores = graph.add_graph(classifier(), {{"images", batch.permute({0, 3, 1, 2})}}).at("scores");
  graph.add_copy(scores, latest_scores, 10 * sizeof(float));
  graph.output("evidence", baton::map([](auto seen, auto blank) { return relu(seen - blank); }, scores.slice(0, 0, 1),
                                      scores.slice(0, 1, 2)));
  graph.build();

  const baton::Tensors inputs{{"frame", Tensor::full({side, side, 3}, 4, DType::u8)}};
  const float evidence = graph.run(inputs, {.parameters = {{"gain", 0.5}}}).at("evidence").to_vector<float>().front();
  const float kept = latest_scores.to_vector<float>().front();
  std::cout << to_string(graph.profile(inputs)) << "evidence " << evidence << '\n';
  return std::abs(evidence - 216) < 0.01 && kept == evidence ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
