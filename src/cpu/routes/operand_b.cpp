#include "cpu/routes/operand_b.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/text.hpp"
#include "cpu/routes/operand_a.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {

OperandB::OperandB(const Kernels& kernels, const Problem& problem, const Arithmetic& arithmetic)
    : kernels_(&kernels),
      arithmetic_(arithmetic),
      slot_(*plain_input(*sources_of(problem).back())),
      input_(problem.inputs[slot_]),
      read_(kernels.reader(input_.dtype)),
      panel_columns_(kernels.panel_columns(arithmetic.sum)),
      is_filter_(problem.as<Conv>() != nullptr),
      records_finiteness_(is_filter_ && arithmetic.b == DType::f32 &&
                          problem.as<Conv>()->window.dilation != std::array<int64_t, 2>{1, 1}) {
  const ProductSize size = product_size(problem);
  const int last = input_.rank() - 1;
  columns_ = size.n;
  pitch_ = std::min(panel_columns_, round_up(columns_, kernels.lanes(arithmetic.sum)));
  column_stride_ = input_.strides[is_filter_ ? 0 : last];
  taps_ = is_filter_ ? Layout{input_.shape.slice(1, 3), input_.strides.slice(1, 3)} : Layout{{1, 1}, {0, 0}};
  tap_depth_ = input_.shape[is_filter_ ? last : last - 1];
  depth_stride_ = input_.strides[is_filter_ ? last : last - 1];
  words_ = element_count(taps_.shape) * ceil_div(tap_depth_, arithmetic.group());

  packed_matrices_ = is_filter_ ? Layout{{size.batch, 1, 1}, {1, 0, 0}} : Layout{input_};
  distinct_matrices_ = 1;
  for (int axis = packed_matrices_.rank() - 3; axis >= 0; --axis) {
    int64_t& stride = packed_matrices_.strides[axis];
    if (stride != 0) stride = std::exchange(distinct_matrices_, distinct_matrices_ * packed_matrices_.shape[axis]);
  }
}

int64_t OperandB::offset_of_batch(int64_t batch) const {
  return is_filter_ ? batch * columns_ * column_stride_ : batch_offset(input_, batch);
}

bool OperandB::is_usable_in_place() const {
  return !is_filter_ && input_.dtype == arithmetic_.sum && arithmetic_.group() == 1 &&
         (column_stride_ == 1 || columns_ == 1);
}

Panels OperandB::in_place(const std::byte* input, int64_t batch, int64_t word, int64_t column) const {
  const int64_t offset = offset_of_batch(batch) + word * depth_stride_ + column;
  return {input + offset * arithmetic_.word_bytes(), depth_stride_, panel_columns_};
}

int64_t OperandB::packed_bytes(Extent block) const {
  return ceil_div(block.columns, panel_columns_) * block.rows * pitch_ * arithmetic_.word_bytes();
}

double OperandB::pack_cycles_per_word() const {
  const double move = column_stride_ == 1 ? 0.3 : (depth_stride_ == 1 ? 0.5 : 1.5);
  return (move + (input_.dtype == arithmetic_.b ? 0 : 0.3 * arithmetic_.group())) * arithmetic_.word_bytes() / 4;
}

/// Packs one panel for a dot-product instruction, with neighbours along k in one word. Zeros pad the last word.
void OperandB::pack_groups(const std::byte* first, Extent extent, std::byte* panel) const {
  const int group = arithmetic_.group();
  const int64_t size = size_of(input_.dtype);
  auto* const data = const_cast<std::byte*>(first);
  int64_t done = 0;
  if (input_.dtype == arithmetic_.b && extent.rows >= group) {
    const Extent whole{extent.rows / group, extent.columns};
    const bool has_words =
        depth_stride_ == 1 && column_stride_ % group == 0 && std::bit_cast<std::uintptr_t>(first) % 4 == 0;
    if (has_words) {
      kernels_->reader(DType::i32)({data, 1, column_stride_ / group}, {panel, pitch_}, whole);
    } else if (column_stride_ == 1) {
      kernels_->interleave(group, {data, depth_stride_}, {panel, pitch_}, whole);
    }
    if (has_words || column_stride_ == 1) done = whole.rows * group;
  }

  // Anything else is widened, narrowed and interleaved, a band at a time.
  constexpr int64_t band = 32;
  constexpr int64_t widest = 64;
  alignas(cache_line) std::array<std::byte, band * widest * 4> held;
  alignas(cache_line) std::array<std::byte, band * widest * 2> narrow;
  for (; done < extent.rows; done += band) {
    const Extent part{std::min(band, extent.rows - done), extent.columns};
    if (part.rows % group != 0) narrow.fill({});
    read_({data + done * depth_stride_ * size, depth_stride_, column_stride_}, {held.data(), widest}, part);
    kernels_->writer(arithmetic_.b)({narrow.data(), widest, 1}, {held.data(), widest}, part);
    kernels_->interleave(group, {narrow.data(), widest}, {panel + done / group * pitch_ * 4, pitch_},
                         {ceil_div(part.rows, group), part.columns});
  }
}

/// `extent` counts elements, all of one tap.
void OperandB::pack_run(const std::byte* first, Extent extent, Panels to) const {
  // Rows that are contiguous go a few at a time through every panel, which keeps the reads in order.
  const int64_t band = column_stride_ == 1 ? 8 : extent.rows;
  const int64_t size = size_of(input_.dtype);
  for (int64_t row = 0; row < extent.rows; row += band) {
    auto* panel = const_cast<std::byte*>(to.data) + row * to.pitch * size_of(arithmetic_.b);
    for (int64_t column = 0; column < extent.columns; column += panel_columns_) {
      const std::byte* const from = first + (row * depth_stride_ + column * column_stride_) * size;
      const Extent part{std::min(band, extent.rows - row), std::min(panel_columns_, extent.columns - column)};
      if (arithmetic_.group() > 1) {
        pack_groups(from, part, panel);
      } else {
        read_({const_cast<std::byte*>(from), depth_stride_, column_stride_}, {panel, to.pitch}, part);
      }
      panel += to.stride * arithmetic_.word_bytes();
    }
  }
}

Panels OperandB::pack(const std::byte* input, int64_t batch, Interval words, Interval columns,
                      std::byte* scratch) const {
  const Panels panels{scratch, pitch_, words.size * pitch_};
  const int64_t group = arithmetic_.group();
  const int64_t tap_words = ceil_div(tap_depth_, group);
  const int64_t corner = offset_of_batch(batch) + columns.first * column_stride_;
  for (int64_t done = 0, count = 0; done < words.size; done += count) {
    const int64_t tap = (words.first + done) / tap_words;
    const int64_t word = (words.first + done) % tap_words;
    count = std::min(words.size - done, tap_words - word);
    const int64_t offset = corner + tap / taps_.shape[1] * taps_.strides[0] + tap % taps_.shape[1] * taps_.strides[1] +
                           word * group * depth_stride_;
    pack_run(input + offset * size_of(input_.dtype), {std::min(count * group, tap_depth_ - word * group), columns.size},
             {scratch + done * pitch_ * arithmetic_.word_bytes(), panels.pitch, panels.stride});
  }
  return panels;
}

Panels OperandB::prepacked(const std::byte* packed, int64_t batch, int64_t word, int64_t column) const {
  const int64_t panel =
      batch_offset(packed_matrices_, batch) * ceil_div(columns_, panel_columns_) + column / panel_columns_;
  return {packed + (panel * words_ + word) * pitch_ * arithmetic_.word_bytes(), pitch_, words_ * pitch_};
}

Prefetch OperandB::input_runs(const std::byte* input, int64_t batch, Interval words, Interval columns) const {
  if (is_filter_ || (column_stride_ != 1 && depth_stride_ != 1)) return {};
  const int64_t size = size_of(input_.dtype);
  const int64_t depth = words.size * arithmetic_.group();
  input +=
      (offset_of_batch(batch) + words.first * arithmetic_.group() * depth_stride_ + columns.first * column_stride_) *
      size;
  if (column_stride_ == 1) return {input, depth, columns.size * size, depth_stride_ * size};
  return {input, columns.size, depth * size, column_stride_ * size};
}

Prefetch OperandB::prepacked_runs(const std::byte* packed, int64_t batch, Interval words, Interval columns) const {
  const Panels panels = prepacked(packed, batch, words.first, columns.first);
  return {panels.data, ceil_div(columns.size, panel_columns_), packed_bytes({words.size, 1}),
          panels.stride * arithmetic_.word_bytes()};
}

class OperandB::Packer final : public Launcher {
 public:
  Packer(const OperandB& b, ThreadBudget budget) : b_(b), threads_(budget) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const int64_t width = b_.panel_columns_;
    const int64_t panels = ceil_div(b_.columns_, width);
    parallel_for(threads_, b_.all_panels(), [&](int64_t task) {
      const int64_t column = task % panels * width;
      const Extent extent{b_.words_, std::min(width, b_.columns_ - column)};
      std::byte* const packed = arguments.operands[1].pointer();
      const Panels panel = b_.pack(arguments.operands[0].pointer(), first_batch_of(task / panels), {0, extent.rows},
                                   {column, extent.columns}, packed + task * b_.packed_bytes({extent.rows, width}));
      if (b_.records_finiteness_) packed[b_.panels_bytes() + task] = std::byte{is_finite(panel, extent)};
    });
  }

 private:
  static bool is_finite(const Panels& panel, Extent extent) {
    const auto* row = reinterpret_cast<const float*>(panel.data);
    for (int64_t done = 0; done < extent.rows; ++done, row += panel.pitch) {
      if (!std::all_of(row, row + extent.columns, [](float weight) { return std::isfinite(weight); })) return false;
    }
    return true;
  }

  int64_t first_batch_of(int64_t matrix) const {
    const Layout& matrices = b_.packed_matrices_;
    int64_t batch = 0;
    for (int axis = 0; axis < matrices.rank() - 2; ++axis) {
      const int64_t stride = matrices.strides[axis];
      batch = batch * matrices.shape[axis] + (stride == 0 ? 0 : matrix / stride % matrices.shape[axis]);
    }
    return batch;
  }

  OperandB b_;
  ThreadBudget threads_;
};

Packing OperandB::packing(ThreadBudget budget) const {
  return {.input = slot_,
          .format = formatted("cpu panels of {} {}, {} {}{}", pitch_, arithmetic_.b, distinct_matrices_,
                              is_filter_ ? "groups" : "matrices", records_finiteness_ ? ", checked" : ""),
          .bytes = panels_bytes() + (records_finiteness_ ? all_panels() : 0),
          .packer = std::make_shared<Packer>(*this, budget)};
}

bool OperandB::may_skip_padding(const std::byte* packed) const {
  return records_finiteness_ &&
         std::count(packed + panels_bytes(), packed + panels_bytes() + all_panels(), std::byte{}) == 0;
}

bool is_plain_product(const Conv& conv) {
  return conv.window.is_one_to_one() && conv.groups == 1 && conv.image_dilation == Conv{}.image_dilation;
}

bool requires_packed_b(const Machine& machine, const Problem& problem) {
  const auto* conv = problem.as<Conv>();
  const Source& b = conv != nullptr ? conv->filter : problem.as<Matmul>()->b;
  const bool suits_blas =
      (b.dtype() == DType::f32 || b.dtype() == DType::f64) && (conv == nullptr || is_plain_product(*conv));
  if (machine.matrix_units > 0 && suits_blas) return false;
  const std::optional<int> slot = plain_input(b);
  return slot && problem.inputs[*slot].shared_by_shapes && element_count(b.shape) > 0 &&
         (conv != nullptr || b.shape.back() >= chunk);
}

}  // namespace baton::cpu
