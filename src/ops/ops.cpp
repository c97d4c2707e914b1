#include "baton/ops.hpp"

#include "baton/elementwise.hpp"
#include "core/text.hpp"
#include "ops/apply.hpp"
#include "ops/windows.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/product.hpp"
#include "problem/lower/reduction.hpp"
#include "problem/lower/resize.hpp"
#include "routing/eager/transfer.hpp"

namespace baton {
namespace {

lower::AxisList axis_list(std::string_view op, const Axes& axes) {
  return axes.list() ? lower::AxisList::of(op, *axes.list()) : lower::AxisList{};
}

Tensor reduce(lower::Statistic statistic, const Tensor& input, const ReduceOptions& options, const CallOptions& call) {
  const std::string_view name = to_string(statistic);
  const lower::ReduceAxes op{statistic, axis_list(name, options.axis), options.keepdims};
  return apply(name, op, Inputs{input}, call);
}

Tensor variance(std::string_view name, const Tensor& input, const VarianceOptions& options, const CallOptions& call) {
  const lower::Variance op{axis_list(name, options.axis), options.keepdims, name == "std"};
  const std::array<Scalar, 1> scalars{options.correction};
  return apply(name, op, Inputs{input}, call, scalars);
}

/// `input` itself if its shape is known to end with `last`. Otherwise a reshape, which checks the free axes at run
/// time.
Tensor ending_with(const Tensor& input, const Dims& last) {
  const int first = input.rank() - last.size();
  if (input.shape().slice(first, input.rank()) == last) return input;
  std::vector<Size> sizes = extents_of(input);
  for (int axis = 0; axis < last.size(); ++axis) {
    if (last[axis] >= 0) sizes[first + axis] = last[axis];
  }
  return input.reshape(sizes);
}

Tensor normalize(std::string_view name, bool centres, const Tensor& input, const Dims& normalized_shape,
                 const NormOptions& options, const CallOptions& call) {
  const int count = normalized_shape.size();
  const auto fits = [](int64_t extent, int64_t wanted) { return extent == wanted || extent < 0; };
  if (count == 0 || count > input.rank() ||
      !std::ranges::equal(input.shape().slice(input.rank() - count, input.rank()), normalized_shape, fits)) {
    fail("{}: normalized_shape is {}, but input {} does not end with that", name, normalized_shape, input.shape());
  }
  for (const auto& [what, parameter] : {std::pair{"weight", &options.weight}, std::pair{"bias", &options.bias}}) {
    if (*parameter && (*parameter)->shape() != normalized_shape) {
      fail("{}: {} is {}, but normalized_shape is {}", name, what, (*parameter)->shape(), normalized_shape);
    }
  }
  const lower::Normalize op{.axis_count = static_cast<std::int8_t>(count),
                            .centres = centres,
                            .has_weight = options.weight.has_value(),
                            .has_bias = options.bias.has_value()};
  const double least_eps = input.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23;
  const std::array<Scalar, 1> scalars{options.eps.value_or(centres ? lower::usual_eps : least_eps)};
  return apply(name, op, Inputs{ending_with(input, normalized_shape), options.weight, options.bias}, call, scalars);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options, const CallOptions& call) {
  const std::optional<DType> dtype = call.out && !options.out_dtype ? call.out->dtype() : options.out_dtype;
  if (call.out && dtype != call.out->dtype()) {
    fail<InvalidType>("matmul: out is {}, but out_dtype is {}", call.out->dtype(), dtype.value());
  }
  const lower::Product op{.transpose_a = options.transpose_a,
                          .transpose_b = options.transpose_b,
                          .has_alpha = options.alpha != 1,
                          .has_beta = options.beta != 0,
                          .has_out_dtype = dtype.has_value(),
                          .out_dtype = dtype.value_or(DType::f32),
                          .precision = options.precision.value_or(Precision::f32)};
  if (op.has_beta && !call.out) fail("matmul: beta is {}, but there is no out for it to scale", options.beta);
  const bool sums_integers = !is_floating(a.dtype()) && !is_floating(b.dtype()) && !(dtype && is_floating(*dtype));
  const lower::ProductScalars scalars{options.alpha, options.beta, sums_integers};
  Inputs inputs{a, b};
  if (op.has_beta) inputs.add(call.out);
  return apply("matmul", op, inputs, call, scalars.list(), options.precision);
}

Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options, const CallOptions& call) {
  const int64_t features = input.rank() == 0 ? 0 : input.shape().back();
  if (weight.rank() == 0 || (features >= 0 && weight.shape().back() >= 0 && features != weight.shape().back()))
    fail("linear: input is {} and weight is {}, but their last axes must agree", input.shape(), weight.shape());
  const auto outputs = weight.rank() > 1 ? weight.shape()[weight.rank() - 2] : -1;
  const int64_t biases = bias && bias->rank() > 0 ? bias->shape().back() : 1;
  if (outputs >= 0 && biases > 1 && biases != outputs)
    fail("linear: bias is {}, but weight {} has {} outputs", bias->shape(), weight.shape(), outputs);
  const lower::Product op{.transpose_b = weight.rank() > 1,
                          .has_bias = bias.has_value(),
                          .precision = options.precision.value_or(Precision::f32)};
  return apply("linear", op, Inputs{input, weight, bias}, call, {}, options.precision);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv2dOptions& options, const CallOptions& call) {
  lower::Conv2d op{.stride = options.stride,
                   .padding = options.padding,
                   .dilation = options.dilation,
                   .groups = options.groups,
                   .precision = options.precision.value_or(Precision::f32)};
  if (options.pad_same && weight.rank() == 4)
    op = with_same_padding("conv2d", op, {weight.shape()[2], weight.shape()[3]});
  return apply("conv2d", op, Inputs{input, weight, bias}, call, {}, options.precision);
}

Tensor conv1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv1dOptions& options, const CallOptions& call) {
  lower::Conv2d as_image{{1, options.stride}, {0, options.padding}, {1, options.dilation}};
  if (options.pad_same && weight.rank() == 3) as_image = with_same_padding("conv1d", as_image, {1, weight.shape()[2]});
  const lower::Conv1d op{options.stride,
                         as_image.padding.left.pinned(),
                         as_image.padding.right.pinned(),
                         options.dilation,
                         options.groups,
                         options.precision.value_or(Precision::f32)};
  return apply("conv1d", op, Inputs{input, weight, bias}, call, {}, options.precision);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTranspose2dOptions& options, const CallOptions& call) {
  const lower::ConvTranspose2d op = transposed_convolution("conv_transpose2d", options);
  return apply("conv_transpose2d", op, Inputs{input, weight, bias}, call, {}, options.precision);
}

Tensor gather(const Tensor& input, const Tensor& indices, int64_t axis, const CallOptions& call) {
  return apply("gather", lower::Gather{axis}, Inputs{input, indices}, call);
}

Tensor resize(const Tensor& input, const ResizeOptions& options, const CallOptions& call) {
  using lower::Resize;
  if (options.size.has_value() == options.scale_factor.has_value()) fail("resize: give either size or scale_factor");
  if (options.mode == ResizeMode::nearest && options.align_corners) fail("resize: align_corners needs mode bilinear");
  Resize op{.axes = {{{.axis = -2}, {.axis = -1}}}};
  for (const int i : {0, 1}) {
    if (options.scale_factor) {
      op.axes[i].scale = lower::Fraction::of(static_cast<float>((*options.scale_factor)[i]));
      op.axes[i].torch_scale = std::bit_cast<std::uint64_t>((*options.scale_factor)[i]);
    } else if (op.axes[i].extent = i == 0 ? options.size->height : options.size->width; op.axes[i].extent < 0) {
      fail("resize: size is ({}, {}), but can't be negative", options.size->height, options.size->width);
    }
  }
  if (options.mode == ResizeMode::bilinear) {
    op.coordinate_mode =
        options.align_corners ? Resize::CoordinateMode::align_corners : Resize::CoordinateMode::half_pixel;
    op.sampling = Resize::Sampling::linear;
  }
  return apply("resize", op, Inputs{input}, call);
}

Tensor max_pool2d(const Tensor& input, Pair kernel_size, const MaxPool2dOptions& options, const CallOptions& call) {
  const lower::Pool2d op{.size = kernel_size,
                         .stride = options.stride.value_or(kernel_size),
                         .padding = options.padding,
                         .dilation = options.dilation,
                         .pooling = Pooling::max,
                         .ceil_mode = options.ceil_mode};
  return apply("max_pool2d", op, Inputs{input}, call);
}

Tensor avg_pool2d(const Tensor& input, Pair kernel_size, const AvgPool2dOptions& options, const CallOptions& call) {
  const lower::Pool2d op{.size = kernel_size,
                         .stride = options.stride.value_or(kernel_size),
                         .padding = options.padding,
                         .dilation = options.dilation,
                         .pooling = options.count_include_pad ? Pooling::average_with_padding : Pooling::average,
                         .ceil_mode = options.ceil_mode};
  return apply("avg_pool2d", op, Inputs{input}, call);
}

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const NormOptions& options, const CallOptions& call) {
  const lower::BatchNorm op{.has_weight = options.weight.has_value(), .has_bias = options.bias.has_value()};
  const std::array<Scalar, 1> scalars{options.eps.value_or(lower::usual_eps)};
  return apply("batch_norm", op, Inputs{input, running_mean, running_var, options.weight, options.bias}, call, scalars);
}

Tensor layer_norm(const Tensor& input, const Dims& normalized_shape, const NormOptions& options,
                  const CallOptions& call) {
  return normalize("layer_norm", true, input, normalized_shape, options, call);
}

Tensor rms_norm(const Tensor& input, const Dims& normalized_shape, const NormOptions& options,
                const CallOptions& call) {
  return normalize("rms_norm", false, input, normalized_shape, options, call);
}

Tensor softmax(const Tensor& input, int64_t axis, const CallOptions& call) {
  return apply("softmax", lower::Softmax{.axes = lower::AxisList::of("softmax", {axis})}, Inputs{input}, call);
}

Tensor log_softmax(const Tensor& input, int64_t axis, const CallOptions& call) {
  const lower::Softmax op{.axes = lower::AxisList::of("log_softmax", {axis}), .take_log = true};
  return apply("log_softmax", op, Inputs{input}, call);
}

Tensor sum(const Tensor& input, const ReduceOptions& options, const CallOptions& call) {
  return reduce(lower::Statistic::sum, input, options, call);
}

Tensor mean(const Tensor& input, const ReduceOptions& options, const CallOptions& call) {
  return reduce(lower::Statistic::mean, input, options, call);
}

Tensor max(const Tensor& input, const ReduceOptions& options, const CallOptions& call) {
  return reduce(lower::Statistic::max, input, options, call);
}

Tensor min(const Tensor& input, const ReduceOptions& options, const CallOptions& call) {
  return reduce(lower::Statistic::min, input, options, call);
}

Tensor argmax(const Tensor& input, const ReduceOptions& options, const CallOptions& call) {
  return reduce(lower::Statistic::argmax, input, options, call);
}

Tensor argmin(const Tensor& input, const ReduceOptions& options, const CallOptions& call) {
  return reduce(lower::Statistic::argmin, input, options, call);
}

Tensor var(const Tensor& input, const VarianceOptions& options, const CallOptions& call) {
  return variance("var", input, options, call);
}

Tensor stddev(const Tensor& input, const VarianceOptions& options, const CallOptions& call) {
  return variance("std", input, options, call);
}

Tensor cast(const Tensor& input, DType dtype, const CallOptions& call) {
  return apply("cast", lower::Convert{.dtype = dtype}, Inputs{input}, call);
}

void copy(const Tensor& source, const Tensor& destination, const std::optional<Stream>& stream) {
  if (source.is_recorded() || destination.is_recorded()) {
    cast(source.broadcast_to(extents_of(destination)), destination.dtype(), {.out = destination, .stream = stream});
  } else {
    copy_anywhere(source.broadcast_to(destination.shape()), destination, stream ? &*stream : nullptr);
  }
}

Tensor elementwise(std::string_view function, std::initializer_list<Argument> arguments, const CallOptions& call) {
  lower::Elementwise op{.function = &function_named(function)};
  if (std::ssize(arguments) != op.function->arity) {
    fail("{}: takes {} arguments, but got {}", function, op.function->arity, arguments.size());
  }
  Inputs inputs;
  std::array<Scalar, std::tuple_size_v<decltype(op.argument_kinds)>> numbers;
  std::size_t number_count = 0;
  std::size_t position = 0;
  for (const Argument& argument : arguments) {
    if (argument.tensor() != nullptr) {
      inputs.add(*argument.tensor());
    } else {
      numbers[number_count++] = argument.number();
      op.argument_kinds[position] = lower::argument_kind_of(argument.number().dtype());
    }
    ++position;
  }
  if (inputs.list().empty()) fail<InvalidType>("{}: needs a tensor, but got only numbers", function);
  return apply(op.function->name, op, inputs, call, std::span{numbers}.first(number_count));
}

}  // namespace baton
