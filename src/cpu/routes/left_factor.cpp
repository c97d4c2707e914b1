#include "cpu/routes/left_factor.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

/// What a patch reads where it lies over the padding. Nothing writes to it: it is not const so that it takes no room in
/// the program's file.
alignas(cache_line) std::array<std::byte, deepest_block * sizeof(double)> zeros;

class MatrixRows final : public LeftFactor {
 public:
  MatrixRows(const Kernels& kernels, const Problem& problem, const Arithmetic& arithmetic)
      : slot_(*plain_input(problem.as<Matmul>()->a)),
        matrix_(problem.inputs[slot_]),
        word_bytes_(arithmetic.word_bytes()),
        read_(copies_blocks(problem, arithmetic) ? kernels.reader(matrix_.dtype) : nullptr) {}

  const std::byte* start(const Arguments& arguments, std::byte* /*workspace*/) const override {
    return arguments.operands[slot_].pointer();
  }

  void locate(const std::byte* data, const LeftBlock& block, const std::byte** table,
              std::byte* scratch) const override {
    const int64_t row_stride = matrix_.strides[matrix_.rank() - 2];
    const int64_t size = size_of(matrix_.dtype);
    data += (batch_offset(matrix_, block.batch) + block.rows.first * row_stride) * size;
    int64_t pitch = row_stride * size;
    if (read_ == nullptr) {
      data += block.words.first * word_bytes_;
    } else {
      read_({const_cast<std::byte*>(data) + block.words.first * matrix_.strides.back() * size, row_stride,
             matrix_.strides.back()},
            {scratch, block.words.size}, {block.rows.size, block.words.size});
      data = scratch;
      pitch = block.words.size * word_bytes_;
    }
    for (int64_t row = 0; row < block.rows.size; ++row) table[row] = data + row * pitch;
  }

 private:
  int slot_;
  Operand matrix_;
  int64_t word_bytes_;
  Transfer read_;  ///< Null where the rows are read in place.
};

/// The image with its padding written out, or nothing if that would be many times as large.
std::optional<Dims> padded_shape(const Conv& conv) {
  Dims shape = conv.image.shape;
  for (const int axis : {0, 1}) {
    const int64_t padding = conv.window.pad_before[axis] + conv.window.pad_after[axis];
    if (padding > shape[axis + 1] + conv.window.size[axis]) return std::nullopt;
    shape[axis + 1] += padding;
  }
  return shape;
}

/// With few channels, a segment for each tap would be mostly overhead, so a whole row of the window becomes one. That
/// needs the padding to be in memory.
bool joins_taps(const Conv& conv) {
  const int64_t channels = conv.image.shape.back();
  return channels > 0 && channels < 16 && conv.groups == 1 && conv.window.size[1] > 1 && conv.window.dilation[1] == 1 &&
         conv.image_dilation == std::array<int64_t, 2>{1, 1} && padded_shape(conv).has_value();
}

class ImagePatches final : public LeftFactor {
 public:
  ImagePatches(const Machine& machine, const Problem& problem, const Arithmetic& arithmetic, int threads)
      : output_(problem.shape),
        size_(size_of(arithmetic.a)),
        word_bytes_(arithmetic.word_bytes()),
        window_(problem.as<Conv>()->window),
        spacing_(problem.as<Conv>()->image_dilation),
        channels_(problem.as<Conv>()->filter.shape.back()) {
    const Conv& conv = *problem.as<Conv>();
    if (!stages_image(problem, arithmetic)) {
      slot_ = *plain_input(conv.image);
      image_ = problem.inputs[slot_];
      return;
    }
    image_ = row_major(joins_taps(conv) ? *padded_shape(conv) : conv.image.shape);
    staging_.emplace(machine, problem, conv.image, Operand{{conv.image.shape, image_.strides}, arithmetic.a}, threads);
    if (joins_taps(conv)) {
      margin_ = std::exchange(window_.pad_before, {0, 0});
      inside_ = {conv.image.shape[1], conv.image.shape[2]};
      window_.size[1] = 1;
    }
  }

  int64_t staged_bytes() const override { return staging_ ? element_count(image_.shape) * size_ : 0; }

  const std::byte* start(const Arguments& arguments, std::byte* workspace) const override {
    if (!staging_) return arguments.operands[slot_].pointer();
    if (inside_) clear_margins(workspace);
    staging_->run(arguments, workspace + (margin_[0] * image_.strides[1] + margin_[1] * image_.strides[2]) * size_);
    return workspace;
  }

  void locate(const std::byte* data, const LeftBlock& block, const std::byte** table,
              std::byte* /*scratch*/) const override {
    data += block.batch * channels_ * size_ + block.words.first * word_bytes_;
    const int64_t first_line = block.rows.first / output_[2];
    int64_t column = block.rows.first % output_[2];
    int64_t image = first_line / output_[1];
    int64_t line = first_line % output_[1];
    for (int64_t row = 0, count = 0; row < block.rows.size; row += count, column = 0) {
      count = std::min(block.rows.size - row, output_[2] - column);
      locate_line(data + image * image_.strides[0] * size_, line, {column, count}, block, table + row);
      if (++line == output_[1]) {
        line = 0;
        ++image;
      }
    }
  }

 private:
  void clear_margins(std::byte* staged) const {
    const int64_t pixel = image_.strides[2] * size_;
    std::byte* cleared = staged;
    for (int64_t image = 0; image < image_.shape[0]; ++image) {
      for (int64_t line = margin_[0]; line < margin_[0] + inside_->rows; ++line) {
        std::byte* const inside = staged + ((image * image_.shape[1] + line) * image_.shape[2] + margin_[1]) * pixel;
        std::memset(cleared, 0, inside - cleared);
        cleared = inside + inside_->columns * pixel;
      }
    }
    std::memset(cleared, 0, staged + staged_bytes() - cleared);
  }

  /// The index of the pixel that a tap of a window lies on, or -1 if it lies on none.
  int64_t pixel_at(int axis, int64_t window, int64_t tap) const {
    int64_t at = window * window_.stride[axis] - window_.pad_before[axis] + tap * window_.dilation[axis];
    if (spacing_[axis] != 1) at = at % spacing_[axis] == 0 ? at / spacing_[axis] : -1;
    return at < image_.shape[axis + 1] ? at : -1;
  }

  void locate_line(const std::byte* image, int64_t line, Interval columns, const LeftBlock& block,
                   const std::byte** table) const {
    const int64_t pixel_bytes = image_.strides[2] * size_;
    int64_t tap_row = block.segments.first / window_.size[1];
    int64_t tap_column = block.segments.first % window_.size[1];
    for (int64_t segment = 0; segment < block.segments.size; ++segment, table += block.rows.size) {
      const int64_t y = pixel_at(0, line, tap_row);
      const std::byte* const pixels = image + std::max<int64_t>(y, 0) * image_.strides[1] * size_;
      for (int64_t column = 0; column < columns.size; ++column) {
        const int64_t x = pixel_at(1, columns.first + column, tap_column);
        table[column] = (x | y) < 0 ? zeros.data() : pixels + x * pixel_bytes;
      }
      if (++tap_column == window_.size[1]) {
        tap_column = 0;
        ++tap_row;
      }
    }
  }

  Dims output_;
  int64_t size_;
  int64_t word_bytes_;
  Window window_;
  std::array<int64_t, 2> spacing_;
  int64_t channels_;  ///< Of one group.
  int slot_ = 0;
  Layout image_;  ///< Of the input, or of the staged copy.
  std::optional<Staging> staging_;

  /// Where the image lies in a copy that includes its padding.
  std::array<int64_t, 2> margin_{0, 0};
  std::optional<Extent> inside_;
};

}  // namespace

std::optional<int> input_in_place(const Problem& problem, const Source& source, DType dtype) {
  const std::optional<int> slot = plain_input(source);
  const bool fits =
      slot && source.dtype() == dtype && (problem.inputs[*slot].strides.back() == 1 || source.shape.back() <= 1);
  return fits ? slot : std::nullopt;
}

int64_t batch_offset(const Layout& matrices, int64_t batch) {
  int64_t offset = 0;
  for (int axis = matrices.rank() - 3; axis > 0 && batch > 0; batch /= matrices.shape[axis--]) {
    offset += batch % matrices.shape[axis] * matrices.strides[axis];
  }
  return offset + batch * matrices.strides[0];
}

bool copies_blocks(const Problem& problem, const Arithmetic& arithmetic) {
  const auto* matmul = problem.as<Matmul>();
  return matmul != nullptr && !input_in_place(problem, matmul->a, arithmetic.a);
}

bool stages_image(const Problem& problem, const Arithmetic& arithmetic) {
  const auto* conv = problem.as<Conv>();
  return conv != nullptr && (joins_taps(*conv) || !input_in_place(problem, conv->image, arithmetic.a));
}

RowShape row_shape(const Problem& problem, const Arithmetic& arithmetic) {
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr) return {1, ceil_div(product_size(problem).k, arithmetic.group())};
  const auto [rows, columns] = conv->window.size;
  const int64_t words = ceil_div(conv->filter.shape.back(), arithmetic.group());
  return joins_taps(*conv) ? RowShape{rows, columns * words} : RowShape{rows * columns, words};
}

std::unique_ptr<const LeftFactor> make_left_factor(const Machine& machine, const Problem& problem,
                                                   const Arithmetic& arithmetic, int threads) {
  if (problem.as<Conv>() != nullptr) return std::make_unique<ImagePatches>(machine, problem, arithmetic, threads);
  return std::make_unique<MatrixRows>(*machine.kernels, problem, arithmetic);
}

}  // namespace baton::cpu
