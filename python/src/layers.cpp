// Convolutions, pools and norms. Each takes its arguments in the order of its C++ options, and then a Call.
#include "binding.hpp"

namespace baton::python {
namespace {

/// The arguments of a window over one or three axes, each with one number for each axis.
using WindowLists = const std::vector<Sizes>&;

template <class PerAxis>
PerAxis per_axis(const Sizes& sizes) {
  if constexpr (std::same_as<PerAxis, Triple>) {
    return {sizes.at(0), sizes.at(1), sizes.at(2)};
  } else {
    return sizes.at(0);
  }
}

template <class PerAxis>
auto transposed_with_lists(Tensor (*op)(const Tensor&, const Tensor&, const Maybe&,
                                        const ConvTransposeOptions<PerAxis>&, Call)) {
  return [op](const Tensor& x, const Tensor& weight, const Maybe& bias, WindowLists window, int64_t groups,
              const Name& precision, Call call) {
    const auto at = [&](int place) { return per_axis<PerAxis>(window.at(place)); };
    return op(x, weight, bias, {at(0), at(1), at(2), groups, at(3), parsed(precision, parse_precision)}, call);
  };
}

template <class PerAxis>
auto pool_with_lists(Tensor (*op)(const Tensor&, PerAxis, const PoolOptions<PerAxis>&, Call)) {
  return [op](const Tensor& x, WindowLists window, bool ceil_mode, bool counts_padding, Call call) {
    const auto at = [&](int place) { return per_axis<PerAxis>(window.at(place)); };
    return op(x, at(0), {at(1), at(2), at(3), ceil_mode, counts_padding}, call);
  };
}

void bind_convolutions(nb::module_& module) {
  module.def(
      "conv1d",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias, int64_t stride, int64_t padding, int64_t dilation,
         int64_t groups, const Name& precision, bool pad_same, Call call) {
        return conv1d(x, weight, bias,
                      {stride, padding, dilation, groups, parsed(precision, parse_precision), pad_same}, call);
      },
      ReleasesGil{});
  module.def(
      "conv2d",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias, Two stride, Four padding, Two dilation,
         int64_t groups, const Name& precision, bool pad_same, Call call) {
        return conv2d(x, weight, bias,
                      {pair_of(stride), padding_of(padding), pair_of(dilation), groups,
                       parsed(precision, parse_precision), pad_same},
                      call);
      },
      ReleasesGil{});
  module.def(
      "conv_transpose2d",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias, Two stride, Four padding, Two output_padding,
         int64_t groups, Two dilation, const Name& precision, Call call) {
        return conv_transpose2d(x, weight, bias,
                                {pair_of(stride), padding_of(padding), pair_of(output_padding), groups,
                                 pair_of(dilation), parsed(precision, parse_precision)},
                                call);
      },
      ReleasesGil{});
  module.def(
      "conv3d",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias, WindowLists window, int64_t groups,
         const Name& precision, bool pad_same, Call call) {
        const auto at = [&](int place) { return per_axis<Triple>(window.at(place)); };
        return conv3d(x, weight, bias, {at(0), at(1), at(2), groups, parsed(precision, parse_precision), pad_same},
                      call);
      },
      ReleasesGil{});
  module.def("conv_transpose1d", transposed_with_lists(conv_transpose1d), ReleasesGil{});
  module.def("conv_transpose3d", transposed_with_lists(conv_transpose3d), ReleasesGil{});
}

void bind_pools(nb::module_& module) {
  module.def(
      "max_pool2d",
      [](const Tensor& x, Two size, Two stride, Four padding, Two dilation, bool ceil_mode, Call call) {
        return max_pool2d(x, pair_of(size), {pair_of(stride), padding_of(padding), pair_of(dilation), ceil_mode}, call);
      },
      ReleasesGil{});
  module.def(
      "avg_pool2d",
      [](const Tensor& x, Two size, Two stride, Four padding, Two dilation, bool ceil_mode, bool counts_padding,
         Call call) {
        return avg_pool2d(x, pair_of(size),
                          {pair_of(stride), padding_of(padding), pair_of(dilation), ceil_mode, counts_padding}, call);
      },
      ReleasesGil{});
  module.def(
      "resize",
      [](const Tensor& x, std::optional<Two> size, std::optional<std::array<double, 2>> factors, std::string_view mode,
         bool align_corners, Call call) {
        return resize(x,
                      {size ? std::optional{pair_of(*size)} : std::nullopt, factors,
                       named<ResizeMode>("mode", mode, {"nearest", "bilinear"}), align_corners},
                      call);
      },
      ReleasesGil{});
  module.def("max_pool1d", pool_with_lists(max_pool1d), ReleasesGil{});
  module.def("avg_pool1d", pool_with_lists(avg_pool1d), ReleasesGil{});
  module.def("max_pool3d", pool_with_lists(max_pool3d), ReleasesGil{});
  module.def("avg_pool3d", pool_with_lists(avg_pool3d), ReleasesGil{});
  for (const auto& [name, pool] :
       {std::pair{"adaptive_avg_pool", &adaptive_avg_pool}, std::pair{"adaptive_max_pool", &adaptive_max_pool}}) {
    module.def(
        name, [op = pool](const Tensor& x, const Sizes& sizes, Call call) { return op(x, Dims{sizes}, call); },
        ReleasesGil{});
  }
}

void bind_norms(nb::module_& module) {
  module.def(
      "batch_norm",
      [](const Tensor& x, const Tensor& mean, const Tensor& variance, const Maybe& weight, const Maybe& bias,
         double eps, Call call) { return batch_norm(x, mean, variance, {weight, bias, eps}, call); },
      ReleasesGil{});
  for (const auto& [name, norm] : {std::pair{"layer_norm", &layer_norm}, std::pair{"rms_norm", &rms_norm}}) {
    module.def(
        name,
        [op = norm](const Tensor& x, const Sizes& shape, const Maybe& weight, const Maybe& bias,
                    std::optional<double> eps, Call call) { return op(x, Dims{shape}, {weight, bias, eps}, call); },
        ReleasesGil{});
  }
  module.def(
      "group_norm",
      [](const Tensor& x, int64_t groups, const Maybe& weight, const Maybe& bias, double eps, Call call) {
        return group_norm(x, groups, {weight, bias, eps}, call);
      },
      ReleasesGil{});
  module.def(
      "instance_norm",
      [](const Tensor& x, const Maybe& weight, const Maybe& bias, double eps, Call call) {
        return instance_norm(x, {weight, bias, eps}, call);
      },
      ReleasesGil{});
}

}  // namespace

void bind_layers(nb::module_& module) {
  bind_convolutions(module);
  bind_pools(module);
  bind_norms(module);
}

}  // namespace baton::python
