// The public ops that make, join, split, pad and order tensors, and einsum.
#include <algorithm>
#include <numeric>

#include "baton/array_ops.hpp"
#include "compose/compositions.hpp"
#include "compose/einsum.hpp"
#include "compose/public/run_composite.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "graph/ir/shape_values.hpp"
#include "ops/apply.hpp"
#include "problem/lower/promotion.hpp"

namespace baton {
namespace {

using compose::checked_element;
using compose::composed;
using compose::Composer;
using compose::SymInts;
using compose::Values;

Value filled(const Composer& steps, const SymDims& shape, Scalar value, DType dtype) {
  return steps.reshape(steps.apply("full", lower::Fill{element_count(shape), dtype}, {}, {value}), shape);
}

Values with_one_dtype(const Composer& steps, Values values) {
  Promotion promotion;
  for (const Value& value : values) promotion.add(value);
  for (Value& value : values) value = steps.cast(value, promotion.dtype());
  return values;
}

Tensor triangle(std::string_view name, const Tensor& input, const Size& diagonal, const CallOptions& call) {
  const auto keep = [is_upper = name == "triu"](const Composer& steps, const Values& inputs, SymInts sizes) {
    return compose::triangle(steps, inputs[0], steps.number(sizes[0], DType::i64), is_upper);
  };
  return composed({name, {input}, {diagonal}}, keep, call);
}

Sorted first_in_order(std::string_view name, const Tensor& input, const Size& count, const SortOptions& options,
                      const CallOptions& call) {
  if (call.out) fail("{}: it gives two results, so it takes no out", name);
  const auto pick = [options](const Composer& steps, const Values& inputs, SymInts sizes) {
    return compose::top_k(steps, inputs[0], {options.axis, sizes[0], options.descending});
  };
  const std::vector<Tensor> results = compose::run_composite({name, {input}, {count}}, pick, call);
  return {results[0], results[1]};
}

void check_range_fits(SymInt first, SymInt last, DType dtype) {
  const int bits = 8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1);
  const auto fits = [&](SymInt number) {
    if (bits >= 63) return !is_unsigned(dtype) || number >= 0;
    return number < (int64_t{1} << bits) && number >= (is_unsigned(dtype) ? 0 : -(int64_t{1} << bits));
  };
  if (!fits(first) || !fits(last)) fail("the numbers from {} to {} do not fit {}", first, last, dtype);
}

/// Views of `count` parts of `size` elements. Slices are clamped, so the last ones may be shorter.
std::vector<Tensor> even_parts(const Tensor& input, int axis, const Size& size, int64_t count) {
  std::vector<Tensor> parts;
  parts.reserve(count);
  for (int64_t part = 0; part < count; ++part) parts.push_back(input.slice(axis, size * part, size * (part + 1)));
  return parts;
}

}  // namespace

Tensor full(const SizeList& shape, Scalar value, DType dtype, const Device& device, const CallOptions& call) {
  const auto fill = [number = checked_element("full", value, dtype), dtype](const Composer& steps, const Values&,
                                                                            SymInts sizes) {
    return filled(steps, SymDims{sizes}, number, dtype);
  };
  return composed({.name = "full", .sizes = shape.list(), .device = device}, fill, call);
}

Tensor full_like(const Tensor& like, Scalar value, std::optional<DType> dtype, const CallOptions& call) {
  const DType type = dtype.value_or(like.dtype());
  const auto fill = [number = checked_element("full_like", value, type), type](const Composer& steps,
                                                                               const Values& inputs, SymInts) {
    return filled(steps, inputs[0].shape, number, type);
  };
  return composed({"full_like", {like}}, fill, call);
}

Tensor arange(const Bound& start, const Bound& stop, Scalar step, std::optional<DType> dtype, const Device& device,
              const CallOptions& call) {
  compose::Composite op{.name = "arange", .device = device};
  std::array<std::optional<double>, 2> reals;
  for (const Bound* bound : {&start, &stop}) {
    if (const double* const real = std::get_if<double>(bound)) reals.at(op.sizes.size()) = *real;
    op.sizes.push_back(std::holds_alternative<Size>(*bound) ? std::get<Size>(*bound) : 0);
  }
  const bool is_real = reals[0] || reals[1] || step.dtype() == DType::f64;
  const DType type = dtype.value_or(is_real ? DType::f32 : DType::i64);
  if (type == DType::boolean || (is_real && !is_floating(type)))
    fail<InvalidType>("arange: a range of {} numbers can't be {}", is_real ? "real" : "whole", type);

  const auto count = [=](const Composer& steps, const Values&, SymInts sizes) {
    const auto end = [&](int which) {
      return reals.at(which) ? SymScalar{*reals.at(which)} : converted(sizes[which], is_real ? DType::f64 : DType::i64);
    };
    if (is_floating(type)) return compose::arange(steps, end(0), end(1), step, type);
    // The sums wrap around, so a step that does not fit, such as -1 in u8, gives the right numbers if those all fit.
    const SymInt length = compose::range_length(end(0), end(1), step);
    if (length > 0) check_range_fits(sizes[0], sizes[0] + ((length - 1) * step.integer()), type);
    return steps.apply("arange", lower::Arange{length, type}, {}, {end(0), Scalar{wrap_to(type, step.integer())}});
  };
  return composed(op, count, call);
}

Tensor concat(const std::vector<Tensor>& parts, int64_t axis, const CallOptions& call) {
  if (parts.empty()) fail("concat: there is nothing to join");
  const bool has_one_dtype = std::ranges::count(parts, parts[0].dtype(), &Tensor::dtype) == std::ssize(parts);
  if (has_one_dtype && parts.size() <= Composer::most_parts_at_once) {
    Inputs inputs;
    for (const Tensor& part : parts) inputs.add(part);
    return apply("concat", lower::Concat{axis}, inputs, call);
  }
  const auto join = [axis](const Composer& steps, const Values& inputs, SymInts) {
    return steps.concat(with_one_dtype(steps, inputs), axis);
  };
  return composed({"concat", {parts.begin(), parts.end()}}, join, call);
}

Tensor stack(const std::vector<Tensor>& parts, int64_t axis, const CallOptions& call) {
  if (parts.empty()) fail("stack: there is nothing to join");
  const auto join = [axis](const Composer& steps, const Values& inputs, SymInts) {
    for (const Value& part : inputs) {
      if (part.shape != inputs[0].shape)
        fail("the parts are {} and {}, but need one shape", inputs[0].shape, part.shape);
    }
    return steps.stack(with_one_dtype(steps, inputs), axis);
  };
  return composed({"stack", {parts.begin(), parts.end()}}, join, call);
}

std::vector<Tensor> split(const Tensor& input, const SizeList& sizes, int64_t axis) {
  const int along = checked_axis("split", axis, input.shape());
  const Size total = std::accumulate(sizes.list().begin(), sizes.list().end(), Size{0});
  const int64_t extent = input.shape()[along];
  if (extent >= 0 && total.fixed().value_or(extent) != extent)
    fail("split: the sizes add up to {}, but axis {} of {} has {}", *total.fixed(), along, input.shape(), extent);

  // A reshape to the expected extent leaves a view as it is, and has each run of a graph check that extent.
  const auto with_extent = [along](const Tensor& tensor, const Size& size) {
    if (tensor.shape()[along] >= 0 && size.fixed()) return tensor;
    std::vector<Size> shape = extents_of(tensor);
    shape[along] = size;
    return tensor.reshape(shape);
  };
  const Tensor whole = with_extent(input, total);
  std::vector<Tensor> parts;
  Size start = 0;
  for (const Size& size : sizes.list()) {
    if (size.fixed().value_or(0) < 0) fail("split: a size is {}", *size.fixed());
    parts.push_back(with_extent(whole.slice(along, start, start + size), size));
    start = start + size;
  }
  return parts;
}

std::vector<Tensor> split(const Tensor& input, int64_t size, int64_t axis) {
  const int along = checked_axis("split", axis, input.shape());
  const int64_t extent = input.shape()[along];
  if (extent < 0) fail("split: the count of parts would depend on the named axis {}. Give a list of sizes", along);
  if (size < 1 && (size < 0 || extent > 0)) fail("split: the size of a part is {}, but must be positive", size);
  return even_parts(input, along, std::min(size, extent), extent == 0 ? 1 : ((extent - 1) / size) + 1);
}

std::vector<Tensor> chunk(const Tensor& input, int64_t count, int64_t axis) {
  const int along = checked_axis("chunk", axis, input.shape());
  if (count < 1) fail("chunk: the count of parts is {}, but must be positive", count);
  const Size size = (input.extent(along) + (count - 1)) / count;
  return input.shape()[along] > 0 ? split(input, size.fixed().value(), along) : even_parts(input, along, size, count);
}

Tensor flatten(const Tensor& input, int64_t first, int64_t last) {
  if (input.rank() == 0) return flatten(input.unsqueeze(0), first, last);
  std::vector<Size> shape = extents_of(input);
  const auto begin = shape.begin() + checked_axis("flatten", first, input.shape());
  const auto end = shape.begin() + checked_axis("flatten", last, input.shape()) + 1;
  if (begin >= end) fail("flatten: axis {} comes after axis {} in {}", first, last, input.shape());
  *begin = std::accumulate(begin + 1, end, *begin, std::multiplies{});
  shape.erase(begin + 1, end);
  return input.reshape(shape);
}

Tensor squeeze(const Tensor& input, const Axes& axes) {
  std::array<bool, max_rank> is_dropped{};
  for (const int64_t axis : axes.list().value_or(identity_axes(input.rank()))) {
    const int along = checked_axis("squeeze", axis, input.shape());
    if (input.shape()[along] < 0) fail("squeeze: the rank would depend on the named axis {}. Name other axes", along);
    is_dropped.at(along) = input.shape()[along] == 1;
  }
  Tensor result = input;
  for (int axis = input.rank() - 1; axis >= 0; --axis) {
    if (is_dropped.at(axis)) result = result.select(axis, 0);
  }
  return result;
}

Tensor pad(const Tensor& input, const SizeList& amounts, const PadOptions& options, const CallOptions& call) {
  const auto count = std::ssize(amounts.list());
  if (count % 2 != 0 || count / 2 > input.rank())
    fail("pad: there are {} amounts, but it takes two for each of the last axes of {}", count, input.shape());
  if (options.mode != PadMode::constant && options.value.real() != 0) fail("pad: only the constant mode takes a value");
  const auto extend = [mode = static_cast<lower::Pad::Mode>(options.mode),
                       value = checked_element("pad", options.value, input.dtype())](
                          const Composer& steps, const Values& inputs, SymInts sizes) {
    lower::Pad op{.mode = mode};
    for (int pair = 0; pair < std::ssize(sizes) / 2; ++pair) {
      op.before.at(inputs[0].rank() - 1 - pair) = sizes[2 * pair];
      op.after.at(inputs[0].rank() - 1 - pair) = sizes[(2 * pair) + 1];
    }
    const Value filling = mode == lower::Pad::Mode::constant ? steps.number(value, inputs[0].dtype) : Value{};
    const auto cropping = mode == lower::Pad::Mode::wrap ? compose::Cropping::first : compose::Cropping::last;
    return compose::pad(steps, inputs[0], op, filling, cropping);
  };
  return composed({"pad", {input}, amounts.list()}, extend, call);
}

Tensor tril(const Tensor& input, const Size& diagonal, const CallOptions& call) {
  return triangle("tril", input, diagonal, call);
}

Tensor triu(const Tensor& input, const Size& diagonal, const CallOptions& call) {
  return triangle("triu", input, diagonal, call);
}

Tensor cumsum(const Tensor& input, int64_t axis, const CallOptions& call) {
  const lower::Cumulate op{checked_axis("cumsum", axis, input.shape())};
  if (is_floating(input.dtype()) || size_of(input.dtype()) == size_of(DType::i64))
    return apply("cumsum", op, Inputs{input}, call);
  const auto sum_as_i64 = [op](const Composer& steps, const Values& inputs, SymInts) {
    return steps.apply("cumsum", op, {steps.cast(inputs[0], DType::i64)});
  };
  return composed({"cumsum", {input}}, sum_as_i64, call);
}

Sorted sort(const Tensor& input, const SortOptions& options, const CallOptions& call) {
  return first_in_order("sort", input, input.extent(checked_axis("sort", options.axis, input.shape())), options, call);
}

Sorted topk(const Tensor& input, const Size& k, const TopkOptions& options, const CallOptions& call) {
  return first_in_order("topk", input, k, {checked_axis("topk", options.axis, input.shape()), options.largest}, call);
}

Tensor argsort(const Tensor& input, const SortOptions& options, const CallOptions& call) {
  const auto order = [axis = checked_axis("argsort", options.axis, input.shape()), descending = options.descending](
                         const Composer& steps, const Values& inputs, SymInts) {
    return steps.apply("argsort", lower::Argsort{axis, inputs[0].shape[axis], descending}, inputs);
  };
  return composed({"argsort", {input}}, order, call);
}

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, const EinsumOptions& options,
              const CallOptions& call) {
  if (operands.empty()) fail("einsum: it needs an operand");
  const auto contract = [text = std::string{equation}, precision = options.precision.value_or(Precision::f32)](
                            const Composer& steps, const Values& inputs, SymInts) {
    return compose::einsum(steps, text, with_one_dtype(steps, inputs), precision);
  };
  return composed({.name = "einsum", .tensors = {operands.begin(), operands.end()}, .precision = options.precision},
                  contract, call);
}

}  // namespace baton
