#include "workloads.hpp"

#include <fstream>
#include <random>
#include <sstream>

#include "check/cases.hpp"
#include "core/text.hpp"
#include "problem/simplify.hpp"

namespace baton::bench {
namespace {

using namespace cases;
using enum DType;
using Sizes = std::array<int64_t, 3>;

struct Layer {
  int64_t batch, size, channels, filters, window, stride;
};

/// The rows of a table after its heading, with blanks for commas.
std::vector<std::string> rows_of(const std::filesystem::path& path) {
  std::ifstream file{path};
  std::string line;
  if (!std::getline(file, line)) fail("can't read {}", path.string());
  std::vector<std::string> rows;
  while (std::getline(file, line)) std::ranges::replace(rows.emplace_back(line), ',', ' ');
  return rows;
}

class Builder {
 public:
  explicit Builder(const WorkloadOptions& options) : options_(options), random_(options.seed) {}

  std::vector<Workload> build() {
    for (const std::string& row : rows_of(options_.folder / "matmul.csv")) {
      std::string group;
      Sizes sizes{};
      std::istringstream{row} >> group >> sizes[0] >> sizes[1] >> sizes[2];
      add_products(group, sizes, true);
      add_products(group, draw(group), false);
    }
    const Case fused = with_epilogue(product(bf16, {4096, 3072, 768}, true), "gelu", true);
    add("fused", "4096x3072x768", true, fused);
    for (const std::string& row : rows_of(options_.folder / "conv.csv")) {
      Layer layer{};
      std::istringstream{row} >> layer.batch >> layer.size >> layer.channels >> layer.filters >> layer.window >>
          layer.stride;
      add_layer(layer, true);
      add_layer(draw(layer), false);
    }
    return std::move(all_);
  }

 private:
  int64_t between(int64_t least, int64_t most, int64_t step = 1) {
    return least + static_cast<int64_t>(random_() % ((most - least) / step + 1)) * step;
  }

  Sizes draw(const std::string& group) {
    const auto cube = [&](auto... range) { return Sizes{between(range...), between(range...), between(range...)}; };
    if (group == "skinny") return {between(1, 128), between(2048, 16384, 64), between(2048, 16384, 64)};
    while (true) {
      const Sizes sizes = group == "small"   ? cube(64, 1536, 8)
                          : group == "large" ? cube(1024, 8192, 64)
                                             : cube(1000, 5000);
      const double operations = 2.0 * static_cast<double>(sizes[0] * sizes[1] * sizes[2]);
      const bool is_odd = (sizes[1] | sizes[2]) % 2 == 1;
      if (group == "small" ? operations < 2.5e9 : group == "large" ? operations > 15e9 : is_odd) return sizes;
    }
  }

  /// A layer of the same sort and at about the same depth of a network.
  Layer draw(const Layer& like) {
    const auto near = [&](int64_t value, int64_t step) {
      return round_up(between(value * 2 / 3, value * 3 / 2), step);
    };
    const bool is_stem = like.channels < 8;
    return {like.batch,
            near(like.size, 1),
            is_stem ? like.channels : near(like.channels, 32),
            near(like.filters, 32),
            like.window,
            is_stem || between(0, 3) == 0 ? 2 : 1};
  }

  Operand weights(Operand operand) const {
    operand.constant = options_.constant_weights;
    return operand;
  }

  Case product(DType dtype, const Sizes& sizes, bool has_bias = false) const {
    const auto [m, n, k] = sizes;
    const lower::Product op{.transpose_b = options_.transpose_b,
                            .has_bias = has_bias,
                            .has_out_dtype = dtype == f8e4m3,
                            .out_dtype = bf16,
                            .precision = Precision::tf32};
    std::vector operands{dense(dtype, {m, k}), weights(dense(dtype, op.transpose_b ? Dims{n, k} : Dims{k, n}))};
    if (has_bias) operands.push_back(weights(dense(dtype, {n})));
    return of("", op, operands);
  }

  void add_products(const std::string& group, const Sizes& sizes, bool is_listed) {
    for (const DType dtype : group == "large" ? std::vector{bf16, f16, f32, f8e4m3, i8} : std::vector{bf16}) {
      Case test_case = product(dtype, sizes);
      // Baton would align constant weights once, and the peer gets no such copy.
      if (group == "unaligned") test_case.problem.inputs[1].constant = false;
      add(group == "large" ? formatted("large {}", dtype == f32 ? "tf32" : to_string(dtype)) : group,
          joined(sizes, "x"), is_listed, test_case);
    }
  }

  void add_layer(const Layer& layer, bool is_listed) {
    const auto [batch, size, channels, filters, window, stride] = layer;
    const Case convolution =
        of("", lower::Conv2d{.stride = stride, .padding = window / 2},
           {channels_last(f16, {batch, channels, size, size}),
            weights(channels_last(f16, {filters, channels, window, window})), weights(dense(f16, {filters}))});
    add(formatted("conv, batch {}", batch),
        formatted("{0}x{0}, {1} to {2}, {3}x{3}/{4}", size, channels, filters, window, stride), is_listed,
        with_epilogue(convolution, "relu", false));
  }

  void add(std::string group, std::string shape, bool is_listed, const Case& test_case) {
    if (is_listed ? options_.listed : options_.drawn) {
      all_.push_back({std::move(group), std::move(shape), is_listed, simplify(test_case.problem)});
    }
  }

  const WorkloadOptions& options_;
  std::mt19937 random_;
  std::vector<Workload> all_;
};

}  // namespace

std::vector<Workload> workloads(const WorkloadOptions& options) { return Builder{options}.build(); }

}  // namespace baton::bench
