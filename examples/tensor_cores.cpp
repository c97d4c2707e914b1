// Queues a product and a convolution on raw device pointers, and reads how they went.
#include <baton/baton.hpp>
#include <iostream>

int main() try {
  using baton::DType;
  const baton::TensorCores cores;
  if (cores.available()) std::cout << "Tensor cores of generation " << cores.capabilities().generation << '\n';
  std::cout << cores.dtype_pairs().size() << " pairs of input and output dtypes\n";

  const auto ones = baton::Tensor::full({256, 256}, 1, DType::f16, cores.device());
  const auto sums = baton::Tensor::empty({256, 256}, DType::f32, cores.device());
  void* input = ones.buffer().native();
  void* output = sums.buffer().native();

  const baton::CancelToken token;
  const baton::Task convolution = cores.conv2d_async(
      input, input, output,
      {.channels = 64, .height = 16, .width = 16, .filters = 64, .filter_size = 3, .output = DType::f32},
      {.cancel = token});
  convolution.on_done([](const baton::Task& task) { std::cout << "The convolution took " + task.wait().route + '\n'; });

  const baton::Task product = cores.matmul_async(
      input, input, output, {.m = 256, .n = 256, .k = 256, .order_b = baton::MatrixOrder::column_major});
  while (!product.wait_for(std::chrono::seconds{1})) std::cout << "Still compiling\n";
  const baton::TaskResult result = product.wait();
  std::cout << result.route << ": " << result.microseconds << " µs, " << 100 * result.share_of_peak << "% of peak. "
            << cores.statistics().calls << " calls so far.\n";

  token.cancel();
  const baton::Task dropped =
      cores.matmul_async(input, input, output, {.m = 256, .n = 256, .k = 1}, {cores.device().stream(), token});
  if (dropped.is_done() && dropped.wait().cancelled) std::cout << "The last call was dropped, and wrote nothing.\n";
  return sums.to_vector<float>().back() == 256 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
