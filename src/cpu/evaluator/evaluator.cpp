// Runs an ExprProgram's operations over one tile.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "cpu/evaluator/expr_program.hpp"
#include "cpu/runtime.hpp"

namespace baton::cpu {
namespace {

Strided as_held(Variation variation, const Strided& memory) {
  const bool is_whole = variation == Variation::by_element;
  return {memory.data, is_whole ? memory.row_stride : 0, is_whole ? memory.column_stride : memory.row_stride};
}

/// Whether an operation can use this memory as its value. Either each row or the dense whole must be whole chunks.
bool is_usable(const Strided& memory, Extent extent, bool must_be_dense) {
  const bool is_dense = extent.rows == 1 || memory.row_stride == extent.columns;
  return memory.column_stride == 1 &&
         (is_dense ? extent.count() % chunk == 0 : !must_be_dense && extent.columns % chunk == 0);
}

void fill_chunk(DType dtype, const Scalar& value, std::byte* out) {
  const auto fill = [&]<class T>(T element) { std::fill_n(reinterpret_cast<T*>(out), chunk, element); };
  switch (held_type(dtype)) {
    case DType::f64: return fill(value.real());
    case DType::f32: return fill(static_cast<float>(value.real()));
    case DType::i64: return fill(wrap_to(dtype, value.integer()));
    default: return fill(static_cast<std::int32_t>(wrap_to(dtype, value.integer())));
  }
}

int64_t index_at(const TileValue& value, int64_t place) {
  return reinterpret_cast<const int64_t*>(value.data)[place & value.mask];
}

/// What the indices that are the same along a row add to the offsets of a load in that row.
struct RowOffset {
  void add(const Layout& input, int axis, int64_t index) {
    is_inside &= index >= 0 && index < input.shape[axis];
    if (is_inside) offset += index * input.strides[axis];
  }

  int64_t offset = 0;
  bool is_inside = true;
};

/// Writes `count` copies of an offset, and returns them.
const int64_t* listed(const Kernels& kernels, int64_t offset, int64_t* list, int64_t count) {
  kernels.reader(DType::i64)({reinterpret_cast<std::byte*>(&offset)}, {reinterpret_cast<std::byte*>(list)}, {1, count});
  return list;
}

/// A negative offset stands for an index out of range, and gives zero. Those may be too many for a branch to predict.
/// The loop is slow enough to hide the reading of as many later indices, which start at the address `upcoming`.
template <class Bits, bool are_inside>
void load_elements(const std::byte* input, std::span<const int64_t> offsets, std::byte* out, std::uintptr_t upcoming) {
  static constexpr Bits zero = 0;
  const auto load = [&](std::size_t place) {
    std::uintptr_t address = std::bit_cast<std::uintptr_t>(input) + offsets[place] * sizeof(Bits);
    if (__builtin_expect_with_probability(!are_inside && offsets[place] < 0, 1, 0.5))
      address = std::bit_cast<std::uintptr_t>(&zero);
    asm("" : "+r"(address));  // Otherwise the compiler branches, to save the load of the zero.
    std::memcpy(out + place * sizeof(Bits), std::bit_cast<const void*>(address), sizeof(Bits));
  };
  constexpr std::size_t line = cache_line / sizeof(int64_t);
  std::size_t done = 0;
  for (; done + line <= offsets.size(); done += line, upcoming += cache_line) {
    __builtin_prefetch(std::bit_cast<const void*>(upcoming));
#pragma GCC unroll 8
    for (std::size_t place = 0; place < line; ++place) load(done + place);
  }
  for (; done < offsets.size(); ++done) load(done);
}

template <bool are_inside>
constexpr std::array loaders{load_elements<std::uint8_t, are_inside>, load_elements<std::uint16_t, are_inside>,
                             load_elements<std::uint32_t, are_inside>, load_elements<std::uint64_t, are_inside>};

}  // namespace

Evaluator::Evaluator(const ExprProgram& program, const Arguments& arguments)
    : program_(program), arguments_(arguments) {
  if (program.scratch_bytes_ > ExprProgram::stack_bytes) heap_ = allocate_memory(program.scratch_bytes_);
  if (program.takes_depth_) {
    const ExprProgram::View& output = program.views_[program.stores_.front().operand];
    depth_.plane_bytes = output.depth_stride * output.element_bytes;
  }
  scratch_ = heap_ ? heap_->host() : stack_.data();
  values_ = reinterpret_cast<TileValue*>(scratch_);
  for (int number = 0; number < program.operations_.size(); ++number) {
    const Operation& operation = program.operations_[number];
    if (operation.variation != Variation::uniform) continue;
    perform(operation, values_[number]);
    values_[number].mask = values_[number].pitch = 0;
  }
}

void Evaluator::run(const Dims& origin, Extent extent, std::span<const Strided> results, int64_t depth) {
  origin_ = &origin;
  results_ = results;
  depth_.planes = depth;
  extents_[static_cast<int>(Variation::by_row)] = {1, extent.rows};
  extents_[static_cast<int>(Variation::by_element)] = extent;
  const Interval columns{origin[program_.plane_.column_axis], extent.columns};
  const bool keeps_fixed =
      extent.rows <= fixed_rows_ && columns.first == fixed_columns_.first && columns.size == fixed_columns_.size;
  if (!keeps_fixed) fixed_rows_ = extent.rows;
  fixed_columns_ = columns;
  for (const int number : std::span{program_.varying_operations_}.subspan(keeps_fixed ? program_.fixed_count_ : 0))
    perform(program_.operations_[number], values_[number]);
  for (const ExprProgram::Store& store : program_.stores_) {
    const Operation& operation = program_.operations_[store.operation];
    const TileValue& value = values_[store.operation];
    const bool was_computed_in_place =
        operation.action == ExprProgram::Action::call && value.data != scratch_ + operation.offset;
    if (was_computed_in_place || operation.copies_to_output) continue;
    Strided to = as_held(operation.variation, corner_of(store.operand));
    Rows from = rows_of(store.operation);
    store.write(to, from, extent_of(operation.variation));
    for (int64_t plane = 1; plane < depth; ++plane) {
      to.data += depth_.plane_bytes;
      from.data += program_.views_[operation.slot].depth_stride * operation.held_bytes;
      store.write(to, from, extent);
    }
  }
}

Rows Evaluator::rows_of(int operation) const {
  const TileValue& value = values_[operation];
  return {const_cast<std::byte*>(value.data),
          value.pitch >> std::countr_zero<unsigned>(program_.operations_[operation].held_bytes)};
}

Strided Evaluator::corner_of(int operand) const {
  const ExprProgram::View& view = program_.views_[operand];
  const int64_t offset = origin_ == nullptr ? 0 : offset_of(*origin_, view.strides);
  return {arguments_.operands[operand].pointer() + offset * view.element_bytes, view.row_stride, view.column_stride};
}

void Evaluator::perform(const Operation& operation, TileValue& value) {
  using Action = ExprProgram::Action;
  std::byte* const out = scratch_ + operation.offset;
  const Extent& held = extent_of(operation.variation);
  Rows rows{out, held.columns};
  if (operation.copies_to_output) {
    const Strided output = corner_of(program_.stores_.front().operand);
    rows = {output.data, output.row_stride};
  }
  value = {rows.data, -1, rows.pitch * operation.held_bytes};
  switch (operation.action) {
    case Action::call: return call(operation, held, value);
    case Action::broadcast: return broadcast(operation, held, value);
    case Action::constant: return fill_chunk(operation.dtype, operation.value, out);
    case Action::scalar: return fill_chunk(operation.dtype, arguments_.scalars[operation.slot], out);
    case Action::index: return write_index(operation, held, value);
    case Action::read: {
      const Strided memory = corner_of(operation.slot);
      if (operation.dtype == DType::i64 && memory.column_stride == 1 &&
          (held.rows == 1 || memory.row_stride == held.columns))
        next_indices_ = std::bit_cast<std::uintptr_t>(memory.data) + held.count() * sizeof(int64_t);
      return read(operation, memory, held, rows, value);
    }
    case Action::result: return read(operation, results_[operation.slot], held, rows, value);
    case Action::load: return load(operation, held, rows);
    case Action::load_runs: return load_runs(operation, held, rows);
    case Action::gather: return gather(operation, held, rows);
    case Action::affine_load: {
      const std::byte* const filling = operation.arguments.empty() ? nullptr : values_[operation.arguments[0]].data;
      return program_.affine_loads_[operation.slot].fill(arguments_, *origin_, held, rows, depth_, filling);
    }
    case Action::blend: return blend(program_.blends_[operation.slot], held, rows);
    case Action::row_chain: return run_chain(program_.row_chains_[operation.slot], rows);
    case Action::reserve: return;
    case Action::reduce: return reduce(operation, extent_of(Variation::by_element), out);
  }
}

void Evaluator::call(const Operation& operation, const Extent& extent, TileValue& value) const {
  bool is_flat = true;
  if (operation.in_place) {
    const Strided memory = as_held(operation.variation, corner_of(program_.stores_.front().operand));
    if (is_usable(memory, extent, operation.is_dense)) {
      is_flat = memory.row_stride == extent.columns;
      value = {memory.data, -1, memory.row_stride * operation.held_bytes};
    }
  }
  ElementwiseArgs work;
  work.op = operation.op;
  work.out = const_cast<std::byte*>(value.data);
  work.out_pitch = value.pitch;
  // A function of values that are the same in every row, such as a column's statistics, is computed for one.
  bool repeats_row = operation.can_repeat_row(extent) && !operation.in_place;
  for (int place = 0; place < work.arguments.size(); ++place) {
    const int number = operation.arguments[std::min<std::size_t>(place, operation.arguments.size() - 1)];
    const TileValue& argument = values_[number];
    work.arguments[place] = argument;
    is_flat &= argument.pitch == (extent.columns * program_.operations_[number].held_bytes & argument.mask);
    repeats_row &= argument.pitch == 0;
  }
  if (repeats_row) value.pitch = 0;
  work.rows = is_flat || repeats_row ? 1 : extent.rows;
  work.count = round_up(is_flat && !repeats_row ? extent.count() : extent.columns, chunk);
  operation.function(work);
}

void Evaluator::broadcast(const Operation& operation, const Extent& extent, TileValue& value) const {
  const TileValue& source = values_[operation.arguments.front()];
  // One chunk for each row will do if the kernels that use it can repeat that.
  const bool repeats_chunk = !operation.is_dense && extent.columns % chunk == 0;
  const int64_t columns = repeats_chunk ? chunk : extent.columns;
  if (repeats_chunk) value = {value.data, 0, chunk * operation.held_bytes};
  operation.read({const_cast<std::byte*>(source.data), source.mask & 1, 0}, {scratch_ + operation.offset, columns},
                 {extent.rows, columns});
}

void Evaluator::read(const Operation& operation, const Strided& memory, const Extent& extent, const Rows& out,
                     TileValue& value) const {
  const Strided held = as_held(operation.variation, memory);
  if (operation.in_place &&
      (operation.is_chunked ? is_usable(held, extent, operation.is_dense) : held.column_stride == 1)) {
    value = {held.data, -1, held.row_stride * operation.held_bytes};
  } else if (operation.in_place && held.column_stride == 0 && operation.can_repeat_element()) {
    value = {held.data, 0, 0};
  } else if (held.row_stride == 0 && operation.can_repeat_row(extent) && !operation.copies_to_output) {
    operation.read(held, out, {1, extent.columns});
    value.pitch = 0;
  } else if (operation.copies_to_output && depth_.planes > 1) {
    read_planes(operation, held, extent, out);
  } else {
    operation.read(held, out, extent);
  }
}

void Evaluator::read_planes(const Operation& operation, Strided from, const Extent& extent, Rows to) const {
  const ExprProgram::View& input = program_.views_[operation.slot];
  if (operation.dtype == DType::f32 && (from.column_stride == 1 || (from.row_stride == 1 && from.column_stride > 1))) {
    auto* const first = reinterpret_cast<float*>(from.data);
    const Planes target{reinterpret_cast<float*>(to.data), depth_.plane_bytes / operation.held_bytes, to.pitch};
    if (from.column_stride == 1)
      return program_.kernels_->copy_planes({first, input.depth_stride, from.row_stride}, target, depth_.planes,
                                            extent);
    return program_.kernels_->transpose_planes({first, input.depth_stride, from.column_stride}, target, depth_.planes,
                                               {extent.columns, extent.rows});
  }
  for (int64_t plane = 0; plane < depth_.planes; ++plane) {
    operation.read(from, to, extent);
    from.data += input.depth_stride * input.element_bytes;
    to.data += depth_.plane_bytes;
  }
}

void Evaluator::write_index(const Operation& operation, const Extent& extent, TileValue& value) const {
  int64_t first = (*origin_)[operation.slot];
  std::byte* const out = scratch_ + operation.offset;
  if (operation.variation != Variation::by_element && operation.slot != program_.plane_.row_axis) {
    if (!operation.can_repeat_element()) return operation.read({reinterpret_cast<std::byte*>(&first)}, {out}, extent);
    std::memcpy(out, &first, sizeof(first));
    value.mask = 0;
    return;
  }
  program_.kernels_->iota(first, {reinterpret_cast<int64_t*>(out), static_cast<std::size_t>(extent.columns)});
  if (operation.can_repeat_row(extent)) {
    value.pitch = 0;
  } else if (extent.rows > 1) {
    operation.read({out, 0, 1}, {out + value.pitch, extent.columns}, {extent.rows - 1, extent.columns});
  }
}

void Evaluator::load(const Operation& operation, const Extent& extent, const Rows& out) const {
  constexpr int64_t batch = 256;
  const ExprProgram::View& input = program_.views_[operation.slot];
  const int width = std::countr_zero<unsigned>(input.element_bytes);
  const bool has_elements = element_count(input.shape) > 0;
  const bool is_held = operation.dtype == held_type(operation.dtype);
  const std::byte* const start = arguments_.operands[operation.slot].pointer() + input.lowest * input.element_bytes;
  const auto runs_along_row = [&](int number) {
    return operation.variation != Variation::uniform && program_.operations_[number].variation == operation.variation;
  };
  for (int64_t first = 0; first < extent.columns; first += batch) {
    const int64_t columns = std::min(batch, extent.columns - first);
    const auto count = static_cast<std::size_t>(columns);
    const auto add_offsets = [&](Offsets from, int axis, int64_t row, int64_t* to) {
      const TileValue& indices = values_[operation.arguments[axis]];
      return program_.kernels_->add_offsets(
          from, {reinterpret_cast<const int64_t*>(indices.data + row * indices.pitch) + first, count},
          input.shape[axis], input.strides[axis], to);
    };
    // Indices that are the same in every row, as a sampling grid's are for all channels, are added once.
    alignas(cache_line) std::array<int64_t, batch> shared;
    Offsets of_all_rows{.common = -input.lowest};
    bool shares_inside = true;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const int number = operation.arguments[axis];
      if (runs_along_row(number) && values_[number].pitch == 0)
        shares_inside = add_offsets(std::exchange(of_all_rows, {shared.data()}), axis, 0, shared.data());
    }
    for (int64_t row = 0; row < extent.rows; ++row) {
      alignas(cache_line) std::array<int64_t, batch> own;
      Offsets offsets = of_all_rows;
      bool are_inside = shares_inside;
      RowOffset base{.is_inside = has_elements};
      for (int axis = 0; axis < input.rank(); ++axis) {
        const int number = operation.arguments[axis];
        if (!runs_along_row(number)) {
          base.add(input, axis, index_at(values_[number], row));
        } else if (values_[number].pitch != 0) {
          are_inside = add_offsets(std::exchange(offsets, {own.data()}), axis, row, own.data());
        }
      }
      std::byte* const to = out.data + (row * out.pitch + first) * operation.held_bytes;
      if (!base.is_inside) {
        std::memset(to, 0, count * operation.held_bytes);
        continue;
      }
      // Only a load that is the same for the whole tile has no index that runs along its row.
      if (offsets.each == nullptr) offsets = {listed(*program_.kernels_, offsets.common, own.data(), columns)};
      const std::uintptr_t upcoming = next_indices_ != 0
                                          ? next_indices_ + (row * extent.columns + first) * sizeof(int64_t)
                                          : std::bit_cast<std::uintptr_t>(offsets.each);
      alignas(cache_line) std::array<std::byte, batch * sizeof(int64_t)> stored;
      (are_inside ? loaders<true> : loaders<false>)[width](
          start + base.offset * input.element_bytes, {offsets.each, count}, is_held ? to : stored.data(), upcoming);
      if (!is_held) operation.read({stored.data(), 0, 1}, {to, columns}, {1, columns});
    }
  }
}

void Evaluator::load_runs(const Operation& operation, const Extent& extent, const Rows& to) const {
  const ExprProgram::View& input = program_.views_[operation.slot];
  const int along = operation.run_axis;
  const int64_t size = operation.held_bytes;
  const auto index_in = [&](int axis, int64_t row) { return index_at(values_[operation.arguments[axis]], row); };
  for (int64_t row = 0, rows = 0; row < extent.rows; row += rows) {
    const int64_t start = index_in(along, row);
    const int64_t skipped = start < 0 && start > -extent.columns ? -start : 0;
    RowOffset base;
    for (int axis = 0; axis < input.rank(); ++axis)
      base.add(input, axis, index_in(axis, row) + (axis == along ? skipped : 0));
    const int64_t count = base.is_inside ? std::min(extent.columns - skipped, input.shape[along] - start - skipped) : 0;

    // Rows whose runs lie evenly apart are one strided copy, which may be a transposition.
    rows = base.is_inside ? extent.rows - row : 1;
    int64_t row_stride = 0;
    for (int axis = 0; axis < input.rank() && rows > 1; ++axis) {
      const int64_t first = index_in(axis, row);
      const int64_t step = axis != along && index_in(axis, row + 1) == first + 1 ? 1 : 0;
      if (step == 1) rows = std::min(rows, input.shape[axis] - first);
      int64_t even = 1;
      while (even < rows && index_in(axis, row + even) == first + even * step) ++even;
      rows = even;
      row_stride += step * input.strides[axis];
    }

    std::byte* const out = to.data + row * to.pitch * size;
    for (int64_t line = 0; count < extent.columns && line < rows; ++line)
      std::memset(out + line * to.pitch * size, 0, extent.columns * size);
    if (count == 0) continue;
    operation.read({arguments_.operands[operation.slot].pointer() + base.offset * input.element_bytes, row_stride,
                    input.strides[along]},
                   {out + skipped * size, to.pitch}, {rows, count});
  }
}

void Evaluator::gather(const Operation& operation, const Extent& extent, const Rows& out) const {
  constexpr int64_t batch = 128;
  const ExprProgram::View& input = program_.views_[operation.slot];
  const std::byte* const data = arguments_.operands[operation.slot].pointer();
  for (int64_t done = 0; done < extent.rows; done += batch) {
    const int64_t count = std::min(batch, extent.rows - done);
    std::array<const std::byte*, batch> rows;
    for (int64_t row = 0; row < count; ++row) {
      RowOffset base;
      for (int place = 0; place < operation.arguments.size(); ++place) {
        const int axis = place < operation.run_axis ? place : place + 1;
        base.add(input, axis, index_at(values_[operation.arguments[place]], done + row));
      }
      rows[row] = base.is_inside ? data + base.offset * input.element_bytes : nullptr;
    }
    program_.kernels_->gather({{count, extent.columns},
                               rows.data(),
                               reinterpret_cast<const int64_t*>(corner_of(operation.index_slot).data),
                               input.shape[operation.run_axis],
                               input.strides[operation.run_axis],
                               {out.data + done * out.pitch * operation.held_bytes, out.pitch}});
  }
}

void Evaluator::locate_tap(const Blend& blend, const Blend::Tap& given, Interval rows, int64_t* offsets,
                           BlendTap& tap) const {
  static constexpr float one = 1;
  const ExprProgram::View& input = program_.views_[blend.slot];
  tap = {.first = reinterpret_cast<const float*>(arguments_.operands[blend.slot].pointer()) + input.lowest,
         .row_offsets = offsets,
         .weights = &one};
  const auto varies_down = [&](int axis) { return (given.row_axes >> axis & 1) != 0; };
  RowOffset base{-input.lowest};
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (axis != blend.column_axis && !varies_down(axis))
      base.add(input, axis, index_at(values_[given.indices[axis]], 0));
  }
  Offsets so_far{.common = base.is_inside ? base.offset : offset_outside};
  if (given.row_axes == 0) listed(*program_.kernels_, so_far.common, offsets, rows.size);
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!varies_down(axis)) continue;
    const std::span indices{reinterpret_cast<const int64_t*>(values_[given.indices[axis]].data) + rows.first,
                            static_cast<std::size_t>(rows.size)};
    program_.kernels_->add_offsets(std::exchange(so_far, {offsets}), indices, input.shape[axis], input.strides[axis],
                                   offsets);
  }
  if (!given.weights.empty()) {
    tap.weight_step = values_[given.weights[0]].mask & 1;
    tap.weights = reinterpret_cast<const float*>(values_[given.weights[0]].data) + rows.first * tap.weight_step;
  }
  if (given.column_weight_slot >= 0)
    tap.column_weights = reinterpret_cast<const float*>(corner_of(given.column_weight_slot).data);
  if (given.column_index_slot >= 0) {
    tap.column_indices = reinterpret_cast<const int64_t*>(corner_of(given.column_index_slot).data);
  } else {
    tap.first += (*origin_)[program_.plane_.column_axis];
  }
}

void Evaluator::blend(const Blend& blend, const Extent& extent, const Rows& out) const {
  const ExprProgram::View& input = program_.views_[blend.slot];
  std::array<int64_t, 64 * Blend::max_taps> offsets;
  const int64_t batch = std::ssize(offsets) / std::ssize(blend.taps);
  for (int64_t first = 0; first < extent.rows; first += batch) {
    const Interval rows = overlap({0, extent.rows}, {first, batch});
    std::array<BlendTap, Blend::max_taps> taps;
    for (int number = 0; number < blend.taps.size(); ++number)
      locate_tap(blend, blend.taps[number], rows, &offsets[number * batch], taps[number]);
    program_.kernels_->blend({.extent = {rows.size, extent.columns},
                              .taps = std::span{taps}.first(blend.taps.size()),
                              .column_limit = input.shape[blend.column_axis],
                              .column_stride = input.strides[blend.column_axis],
                              .out = {out.data + first * out.pitch * size_of(DType::f32), out.pitch},
                              .planes = depth_.planes,
                              .source_plane_stride = blend.depth_stride,
                              .out_plane_stride = depth_.plane_bytes / size_of(DType::f32)});
  }
}

void Evaluator::run_chain(const RowChain& chain, const Rows& out) const {
  // What a missing operand is, so that it changes no bit of the result.
  static constexpr std::array<float, RowChain::places> neutral{0, 0, 0, 1, 1, -0.0F};
  const auto operand = [&](RowChain::Place place) -> Strided {
    const int number = chain.operands[place];
    if (number < 0) return {reinterpret_cast<std::byte*>(const_cast<float*>(&neutral[place]))};
    const auto [data, pitch] = rows_of(number);
    const bool is_whole = program_.operations_[number].variation == Variation::by_element;
    return is_whole ? Strided{data, pitch, 1} : Strided{data, values_[number].mask & 1, 0};
  };
  Rows stored = rows_of(chain.stored < 0 ? chain.operands[RowChain::in] : chain.stored);
  if (chain.op == RowOp::sum_of_other_exps && !program_.stores_.empty()) {
    // It stores nothing, but fetches these rows, so that its slow loop hides the output's cache misses.
    const Strided output = corner_of(program_.stores_.front().operand);
    if (output.column_stride == 1 && program_.stores_.size() == 1 &&
        program_.operations_[program_.stores_.front().operation].copies_to_output)
      stored = {output.data, output.row_stride};
  }
  program_.kernels_->row_function(chain.op)({extent_of(Variation::by_element),
                                             operand(RowChain::in),
                                             {operand(RowChain::first_shift), operand(RowChain::second_shift)},
                                             operand(RowChain::scale),
                                             operand(RowChain::factor),
                                             operand(RowChain::term),
                                             chain.low,
                                             out,
                                             stored});
}

void Evaluator::reduce(const Operation& operation, const Extent& extent, std::byte* out) const {
  constexpr int64_t batch = 8;
  std::array<Partial, batch> partials;
  const int source = operation.arguments.front();
  const int64_t row_bytes = extent.columns * program_.operations_[source].held_bytes;
  for (int64_t row = 0; row < extent.rows; row += batch) {
    const int64_t rows = std::min(batch, extent.rows - row);
    std::fill_n(partials.begin(), rows, Partial{});
    operation.reducer.across(values_[source].data + row * row_bytes, {rows, extent.columns}, 0, partials.data());
    operation.reducer.finish(partials.data(), rows, out + row * operation.held_bytes);
  }
}

}  // namespace baton::cpu
