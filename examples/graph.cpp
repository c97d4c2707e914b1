// Records a small block, shows how it was fused, and runs it at two lengths.
#include <baton/baton.hpp>
#include <iostream>

int main() try {
  using baton::DType;
  using baton::Tensor;

  baton::Graph graph{"block"};
  const Tensor x = graph.input("x", {"tokens", 384});
  const Tensor weight = graph.constant(Tensor::full({384, 384}, 0.25, DType::f32));
  const Tensor bias = graph.constant(Tensor::full({384}, 4, DType::f32));
  graph.output("y", baton::gelu(baton::matmul(x, weight) + bias) + x);
  graph.build();

  for (const int tokens : {128, 7}) {
    const baton::Tensors inputs{{"x", Tensor::full({tokens, 384}, 1, DType::f32)}};
    const float first = graph.run(inputs).at("y").to_vector<float>().front();
    std::cout << to_string(graph.explain(inputs)) << "y[0, 0] = " << first << "\n\n";
    if (first != 101) return 1;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
