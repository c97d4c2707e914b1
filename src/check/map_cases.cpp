#include <limits>

#include "check/cases.hpp"
#include "core/text.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/resize.hpp"
#include "problem/slots.hpp"

namespace baton::cases {
namespace {

using enum DType;

constexpr double infinity = std::numeric_limits<double>::infinity();

constexpr auto real_edges = std::to_array<double>(
    {0.0,   -0.0, 1,    -1,   0.5,   -0.5,     1.5,       2.5,
     -2.5,  2,    3,    -3,   1e-4,  -1e-7,    1e-40,     12,
     -12,   87,   100,  -100, 200,   -200,     449,       65504,
     65520, 1e5,  -3e9, 1e19, -3e38, infinity, -infinity, std::numeric_limits<double>::quiet_NaN()});
constexpr auto integer_edges = std::to_array<double>(
    {0, 1, -1, 2, -2, 3, 7, -7, 127, -128, 255, 256, 65537, 0x1p31 - 1, -0x1p31, 0x1p40 + 1, -0x1p63, 0x1p63});

/// The first two inputs begin with every pair of edge values. The rest of the data is random.
Case with_edges(Case base) {
  base.data = [inputs = base.problem.inputs](int input, int64_t position) -> std::optional<double> {
    const std::span<const double> edges =
        is_floating(inputs[input].dtype) ? std::span<const double>{real_edges} : integer_edges;
    const int64_t count = std::ssize(edges);
    if (input > 1 || position >= count * count) return std::nullopt;
    return edges[input == 0 ? position % count : position / count];
  };
  return base;
}

constexpr int64_t edge_case_length = real_edges.size() * real_edges.size() + 283;

Case of_function(std::string_view name, const std::vector<Operand>& operands, std::string_view remark = "",
                 const std::optional<Operand>& out = std::nullopt) {
  return of(formatted("{}{}", name, remark), lower::Elementwise{&function_named(name)}, operands, {}, out);
}

/// Several functions are the outputs of one Map, since a GPU compiles a kernel for each case.
void add_functions(std::vector<Case>& all, DType dtype) {
  constexpr int outputs_per_case = 8;
  const std::vector<Operand> operands(3, dense(dtype, {edge_case_length}));
  std::vector<Case> groups;
  for (const Function& function : all_functions()) {
    if (function.dtype_rule == DTypeRule::floating && !is_floating(dtype)) continue;
    if (function.dtype_rule == DTypeRule::numeric && dtype == boolean) continue;
    if (function.dtype_rule == DTypeRule::integral && is_floating(dtype)) continue;
    if (groups.empty() || groups.back().problem.outputs.size() == outputs_per_case) {
      groups.push_back({formatted("map {}:", dtype), {Map{}, operands[0].shape, operands}});
    }
    const Lowered lowered = lower_fixed(lower::Elementwise{&function}, std::span{operands}.first(function.arity));
    groups.back().problem.outputs.push_back(lowered.problem.outputs.front());
    groups.back().name += formatted(" {}", function.name);
  }
  for (Case& group : groups) {
    compact_inputs(group.problem);
    all.push_back(with_edges(std::move(group)));
  }
}

Case casts_from(DType from) {
  const Operand input = dense(from, {edge_case_length});
  Case casts{formatted("map {}: a cast to each dtype", from), {Map{}, input.shape, {input}}};
  for (const DType to : all_dtypes)
    casts.problem.outputs.push_back(lower_fixed(lower::Convert{to}, {&input, 1}).problem.outputs[0]);
  return with_edges(casts);
}

Case bit_functions(DType dtype) {
  const Operand operand = dense(dtype, {edge_case_length});
  Case bits{formatted("map {}: the bitwise functions", dtype), {Map{}, operand.shape, {operand, operand}}};
  for (const Op op : {Op::bitwise_and, Op::bitwise_or, Op::bitwise_xor, Op::shift_left, Op::shift_right})
    bits.problem.outputs.push_back({call(op, {Expr::read(0, dtype), Expr::read(1, dtype)}), operand});
  return with_edges(bits);
}

/// Pads by one with zeros, reverses the columns, and adds each row's number.
Case indexed_load() {
  const Operand input = dense(f32, {9, 21});
  const Operand output = dense(f32, {11, 23});
  const Expr row = Expr::index(0);
  const Expr value = Expr::load(0, f32, {row - 1, -Expr::index(1) + 21}) + cast(row, f32);
  return {"map f32: index and guarded load", {Map{}, output.shape, {input}, {{value, output}}}};
}

Case gathered_rows() {
  const Operand rows = strided(i64, {50, 40}, {1, 0});
  const Operand output = dense(f16, {50, 40});
  const Expr value = Expr::load(1, f16, {Expr::read(0, i64), Expr::index(1)});
  return {"map f16: gather, partly out of range",
          {Map{}, output.shape, {rows, dense(f16, {700, 40})}, {{value, output}}}};
}

void add_layouts(std::vector<Case>& all, DType dtype) {
  const auto add = [&](std::string_view remark, const Operand& x, const Operand& y, std::optional<Operand> out = {}) {
    all.push_back(of_function("add", {x, y}, remark, out));
  };
  add(", no axes", dense(dtype, {}), dense(dtype, {}));
  add(", long", dense(dtype, {300007}), dense(dtype, {300007}));
  add(", unaligned", unaligned(dense(dtype, {1031})), dense(dtype, {1031}), unaligned(dense(dtype, {1031})));
  add(", row and column", dense(dtype, {67, 1}), dense(dtype, {129}));
  add(", many short rows", dense(dtype, {66000, 3}), dense(dtype, {3}));
  add(", transposed", dense(dtype, {70, 136}), strided(dtype, {70, 136}, {1, 70}));
  add(", transposed, short", dense(dtype, {40, 23}), strided(dtype, {40, 23}, {1, 40}));
  add(", reversed", strided(dtype, {33, 16}, {-16, -1}), strided(dtype, {33, 16}, {40, 2}));
  add(", into a strided view", dense(dtype, {5, 8}), dense(dtype, {5, 8}), strided(dtype, {5, 8}, {-48, 3}));
  add(", six axes", strided(dtype, {2, 3, 2, 3, 2, 5}, {1, 2, 6, 12, 36, 72}), dense(dtype, {2, 1, 2, 1, 2, 5}));
  all.push_back(of("planar to channels-last", lower::Convert{dtype}, {dense(f32, {2, 3, 17, 19})}, {},
                   channels_last(dtype, {2, 3, 17, 19})));
  all.push_back(in_place(of_function("multiply", {dense(dtype, {40, 1}), dense(dtype, {40, 100})})));
  all.push_back(with_nans(of_function("relu", {dense(dtype, {17})}), 5));

  const Operand channels = dense(f32, {24});
  const std::vector parameters{channels_last(dtype, {2, 24, 5, 7}), channels, channels, channels, channels};
  all.push_back(of("batch_norm", lower::BatchNorm{true, true}, parameters, {1.5}));
}

/// Loads that can move vectors of channels, with parts that start aligned and parts that don't.
void add_vector_loads(std::vector<Case>& all) {
  const auto image = [](int64_t channels) { return channels_last(f16, {2, channels, 5, 6}); };
  all.push_back(of("concat, channels last", lower::Concat{1}, {image(16), image(11), image(13)}));
  all.push_back(of("concat, planar", lower::Concat{1}, {dense(f16, {2, 3, 5, 7}), dense(f16, {2, 13, 5, 7})}));
  all.push_back(
      of("concat, first axis", lower::Concat{0}, {dense(u8, {1, 33}), dense(u8, {0, 33}), dense(u8, {9, 33})}));
  all.push_back(
      of("concat, odd rows", lower::Concat{1}, {dense(f16, {9, 264}), dense(f16, {9, 175}), dense(f16, {9, 2})}));
  all.push_back(of("concat, short parts", lower::Concat{1}, {dense(f16, {31, 6}), dense(f16, {31, 4})}));
  all.push_back(of("concat, into a wider matrix", lower::Concat{1}, {dense(f32, {5, 97}), dense(f32, {5, 100})}, {},
                   strided(f32, {5, 197}, {200, 1})));
  all.push_back(of("resize, whole vectors",
                   lower::Resize{.axes = {{{.axis = 2, .extent = 7}, {.axis = 3, .extent = 12}}}},
                   {dense(f16, {2, 16, 5, 6})}));
  const lower::Resize::Axis rows{.axis = 2, .extent = 10};
  const lower::Resize::Axis columns{.axis = 3, .extent = 9};
  const lower::Resize resize{.axes = {rows, columns}, .sampling = lower::Resize::Sampling::linear};
  all.push_back(of("resize, channels last", resize, {image(24)}));
  all.push_back(of("resize, planar", resize, {dense(f16, {2, 11, 5, 6})}));
  all.push_back(
      of("pad, channels last", lower::Pad{.before = {0, 3, 1, 1}, .after = {0, 5, 1, 1}}, {image(16), dense(f16, {})}));
}

/// Resizes and gathers along rows, columns or both, with runs of rows that keep their lines and runs that don't.
void add_resamplings(std::vector<Case>& all) {
  const auto linear = [](int64_t rows, int64_t columns) {
    return lower::Resize{.axes = {{{.axis = 2, .extent = rows}, {.axis = 3, .extent = columns}}},
                         .coordinate_mode = lower::Resize::CoordinateMode::half_pixel,
                         .sampling = lower::Resize::Sampling::linear};
  };
  all.push_back(with_epilogue(of("doubled planes", linear(70, 24), {dense(f16, {2, 3, 35, 12})}), "relu", true));
  all.push_back(with_nans(of("shrunk pixels", linear(9, 5), {channels_last(f32, {1, 12, 23, 8})}), 501));
  all.push_back(of("three channels", linear(11, 8), {channels_last(f16, {2, 3, 7, 5})}));
  for (const int64_t axis : {1, 2}) {
    // The tables' positions are partly out of range.
    Case taps =
        of("four taps", lower::WeightedTaps{axis}, {dense(f16, {3, 8, 8}), dense(i64, {40, 4}), dense(f32, {40, 4})});
    taps.data = [](int input, int64_t position) {
      return input == 1 ? std::optional<double>{(position / 16) + (position % 4) - 2} : std::nullopt;
    };
    all.push_back(taps);
  }
  const lower::Pad reflecting{.before = {0, 0, 3, 2}, .after = {0, 0, 1, 2}, .mode = lower::Pad::Mode::reflect};
  all.push_back(of("reflected planes", reflecting, {dense(f16, {2, 3, 9, 12})}));
}

}  // namespace

void add_map_cases(std::vector<Case>& all) {
  for (const DType dtype : {f32, f16, bf16, f64, i64, i32, u64, u8, boolean}) add_functions(all, dtype);
  for (const DType dtype : all_dtypes) all.push_back(casts_from(dtype));
  for (const DType dtype : {f32, f16}) add_layouts(all, dtype);
  for (const DType dtype : {i64, i32, u32, i16}) all.push_back(bit_functions(dtype));
  all.push_back(indexed_load());
  all.push_back(gathered_rows());
  add_vector_loads(all);
  add_resamplings(all);

  using enum lower::ArgumentKind;
  const lower::Elementwise clamp{&function_named("clamp"), {tensor, real, integer}};
  all.push_back(of("clamp to scalars", clamp, {dense(bf16, {999})}, {-0.25, 1}));
  const lower::Elementwise add{&function_named("add"), {integer, tensor}};
  all.push_back(of("add a scalar past 2^53", add, {dense(i64, {99})}, {(int64_t{1} << 60) + 1}));
}

}  // namespace baton::cases
