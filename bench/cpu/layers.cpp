// The distinct layers of three models at batch 1, each with its epilogue and with weights that are cold in the cache.
#include <algorithm>

#include "core/clock.hpp"
#include "core/text.hpp"
#include "problem/cost.hpp"
#include "problem/lower/attention.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"
#include "trial.hpp"

namespace baton::bench {
namespace {

using namespace cases;

struct Layer {
  std::string name;
  int count;  ///< How often the model has it.
  Case work;
};

enum class PostOp : std::uint8_t { linear, residual, relu, residual_relu, relu6 };

Case with_post_op(Case base, PostOp post_op) {
  if (post_op == PostOp::residual || post_op == PostOp::residual_relu) {
    Output& output = base.problem.outputs.front();
    output.value = output.value + add_input(base.problem, output.operand);
  }
  Expr& value = base.problem.outputs.front().value;
  if (post_op >= PostOp::relu) value = call(Op::maximum, {value, constant_like(value, 0)});
  if (post_op == PostOp::relu6) value = call(Op::minimum, {value, constant_like(value, 6)});
  return base;
}

class Model {
 public:
  explicit Model(DType dtype) : dtype_(dtype) {}

  std::vector<Layer> layers;

  void add(const std::string& name, Case work, int count = 1) {
    const auto known = std::ranges::find(layers, name, &Layer::name);
    if (known == layers.end()) return layers.push_back({name, count, std::move(work)});
    known->count += count;
  }

  void convolve(int64_t side, int64_t channels, int64_t filters, int64_t taps, int64_t stride, PostOp post_op,
                int64_t groups = 1) {
    const Dims image{1, channels, side, side};
    const Case work =
        of("", lower::Conv2d{.stride = stride, .padding = taps / 2, .groups = groups},
           {channels == 3 ? dense(dtype_, image) : channels_last(dtype_, image),
            constant(dense(dtype_, {filters, channels / groups, taps, taps})), constant(dense(dtype_, {filters}))});
    add(formatted("{} {}x{}/{} {} {}>{} e{}", groups > 1 ? "depthwise" : "conv", taps, taps, stride, side, channels,
                  filters, static_cast<int>(post_op)),
        with_post_op(work, post_op));
  }

  Case linear(int64_t m, int64_t n, int64_t k) const {
    return of("", lower::Product{.transpose_b = true, .has_bias = true},
              {dense(dtype_, {m, k}), constant(dense(dtype_, {n, k})), constant(dense(dtype_, {n}))});
  }

  void classify(int64_t channels) {
    const lower::ReduceAxes mean{lower::Statistic::mean, lower::AxisList::of("mean", {2, 3})};
    add("mean", of("", mean, {channels_last(dtype_, {1, channels, 7, 7})}));
    add("classifier", linear(1, 1000, channels));
  }

 private:
  DType dtype_;
};

Model resnet50(DType dtype) {
  Model model{dtype};
  model.convolve(224, 3, 64, 7, 2, PostOp::relu);
  model.add("max pool", of("", lower::Pool2d{3, 2, 1}, {channels_last(dtype, {1, 64, 112, 112})}));
  int64_t side = 56;
  int64_t channels = 64;
  for (const auto& [width, blocks] : {std::pair{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block, channels = 4 * width) {
      const int stride = block == 0 && width > 64 ? 2 : 1;
      model.convolve(side, channels, width, 1, 1, PostOp::relu);
      model.convolve(side, width, width, 3, stride, PostOp::relu);
      if (block == 0) model.convolve(side, channels, 4 * width, 1, stride, PostOp::linear);
      side /= stride;
      model.convolve(side, width, 4 * width, 1, 1, PostOp::residual_relu);
    }
  }
  model.classify(channels);
  return model;
}

Model mobilenet_v2(DType dtype) {
  Model model{dtype};
  model.convolve(224, 3, 32, 3, 2, PostOp::relu6);
  int64_t side = 112;
  int64_t channels = 32;
  for (const auto& [filters, blocks, first_stride] :
       {std::array{16, 1, 1}, {24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}}) {
    for (int block = 0; block < blocks; ++block, channels = filters) {
      const int stride = block == 0 ? first_stride : 1;
      const int64_t width = filters == 16 ? channels : 6 * channels;
      if (width != channels) model.convolve(side, channels, width, 1, 1, PostOp::relu6);
      model.convolve(side, width, width, 3, stride, PostOp::relu6, width);
      side /= stride;
      model.convolve(side, width, filters, 1, 1, block == 0 ? PostOp::linear : PostOp::residual);
    }
  }
  model.convolve(side, channels, 1280, 1, 1, PostOp::relu6);
  model.classify(1280);
  return model;
}

Model minilm(DType dtype) {
  constexpr int blocks = 6;
  Model model{dtype};
  const Operand heads = strided(dtype, {12, 128, 32}, {32, 384, 1});

  const Operand parameter = constant(dense(dtype, {384}));
  model.add("query, key or value", model.linear(128, 384, 384), 3 * blocks);
  model.add("attention", of("", lower::DotProductAttention{}, {heads, heads, heads}), blocks);
  model.add("projection", with_post_op(model.linear(128, 384, 384), PostOp::residual), blocks);
  model.add("expansion", with_epilogue(model.linear(128, 1536, 384), "gelu", false), blocks);
  model.add("contraction", with_post_op(model.linear(128, 384, 1536), PostOp::residual), blocks);
  model.add("layer norm",
            of("", lower::Normalize{1, true, true, true}, {dense(dtype, {128, 384}), parameter, parameter}, {1e-12}),
            2 * blocks);
  return model;
}

void run_model(const Settings& settings, const std::string& name, const Model& model) {
  double total = 0;
  double predicted_choice = 0;
  double floor = 0;
  for (const Layer& layer : model.layers) {
    if (!settings.wants(name + " " + layer.name)) continue;
    const Problem& problem = layer.work.problem;
    const bool has_weights = sources_of(problem).size() == 2 && element_count(problem.inputs[1].shape) > 16384;
    Workload workload{settings.backend, layer.work, has_weights && problem.inputs[1].constant ? 64 << 20 : 0};
    const std::vector<Route> routes = workload.own_routes();
    const std::vector<double> seconds = workload.check_and_time(workload.prepare(routes));
    const double least = floor_seconds(problem, settings.backend.description().performance);
    total += layer.count * std::ranges::min(seconds);
    predicted_choice += layer.count * seconds.front();
    floor += layer.count * least;
    report(settings, name + " " + layer.name,
           {{"count", layer.count},
            {"us", rounded(std::ranges::min(seconds) * 1e6)},
            {"floor_us", rounded(least * 1e6)},
            {"routes", route_table(routes, seconds)}});
  }
  if (total == 0) return;
  report(settings, name,
         {{"us", rounded(total * 1e6)},
          {"untuned_us", rounded(predicted_choice * 1e6)},
          {"floor_us", rounded(floor * 1e6)}});
}

/// The least time, over some rounds, to offer and prepare the route of this name.
double bind_seconds(const Backend& backend, const Problem& problem, std::string_view name) {
  constexpr int binds = 50;
  double least = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 40; ++round) {
    const double start = now_seconds();
    for (int bind = 0; bind < binds; ++bind) {
      Offers offers{.wanted = name};
      backend.offer(problem, offers);
      offers.routes.at(0).prepare();
    }
    least = std::min(least, (now_seconds() - start) / binds);
  }
  return least;
}

}  // namespace

void run_binds(const Settings& settings) {
  for (const auto& [name, model] : {std::pair{"minilm", minilm(DType::f32)}, {"resnet50", resnet50(DType::f32)}}) {
    for (const Layer& layer : model.layers) {
      const std::string row = formatted("{} {}", name, layer.name);
      if (!settings.wants(row)) continue;
      const Problem problem = simplify(layer.work.problem);
      Offers offers;
      settings.backend.offer(problem, offers);
      const std::string& route = std::ranges::min_element(offers.routes, {}, &Route::predicted_seconds)->name;
      report(settings, row, {{"route", route}, {"us", rounded(bind_seconds(settings.backend, problem, route) * 1e6)}});
    }
  }
}

void run_layers(const Settings& settings) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    run_model(settings, formatted("{} resnet50", dtype), resnet50(dtype));
    run_model(settings, formatted("{} mobilenet_v2", dtype), mobilenet_v2(dtype));
    run_model(settings, formatted("{} minilm", dtype), minilm(dtype));
  }
}

}  // namespace baton::bench
