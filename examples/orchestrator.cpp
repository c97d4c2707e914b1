// Works on plain host memory, on whichever side is faster, and says why.
#include <baton/baton.hpp>
#include <iostream>
#include <vector>

int main() try {
  using baton::view;
  baton::Orchestrator orchestrator{baton::Device::best(), {.tuning = baton::Tuning::measure}};

  const std::vector<float> a(128 * 384, 1);
  const std::vector<float> b(256 * 384, 2);
  std::vector<float> c(128 * 256);
  orchestrator.matmul(view(a, {128, 384}), view(b, {256, 384}), view(c, {128, 256}),
                      {.transpose_b = true, .alpha = 0.5});

  const std::vector<float> image(3 * 32 * 32, 1);
  const std::vector<float> filters(8 * 3 * 3 * 3, -1);
  std::vector<float> features(8 * 16 * 16);
  const baton::Tensor output = view(features, {8, 16, 16});
  orchestrator.conv2d(view(image, {3, 32, 32}), view(filters, {8, 3, 3, 3}), output, {.stride = 2, .padding = 1});
  orchestrator.relu(output, output);

  std::cout << to_string(orchestrator.explain([&](const baton::CallOptions& call) {
    baton::matmul(view(a, {128, 384}), view(b, {256, 384}), {.transpose_b = true}, call);
  }));
  std::cout << to_json(orchestrator.metrics()) << '\n';
  orchestrator.reset_metrics();
  return c.front() == 384 && features.front() == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
