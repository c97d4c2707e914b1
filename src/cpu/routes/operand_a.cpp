#include "cpu/routes/operand_a.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/kernels/quantised/kernels.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

constexpr std::array<int64_t, 2> zeros{0, 0};

/// With few channels, a segment for each tap would be mostly overhead, so a whole row of the window becomes one
/// segment. That needs a staged copy of the image with its padding, which is only made if the padding is no larger than
/// the image.
bool joins_taps(const Conv& conv) {
  const Window& window = conv.window;
  const auto has_modest_padding = [&](int axis) {
    return window.pad_before[axis] + window.pad_after[axis] <= conv.image.shape[axis + 1] + window.size[axis];
  };
  return element_count(conv.image.shape) > 0 && conv.image.shape.back() < 16 && conv.groups == 1 &&
         window.size[1] > 1 && window.dilation[1] == 1 && has_modest_padding(0) && has_modest_padding(1);
}

}  // namespace

OperandA::OperandA(const Machine& machine, const Problem& problem, const Arithmetic& arithmetic, int threads)
    : word_bytes_(arithmetic.word_bytes()) {
  if (is_a_staged(problem, arithmetic)) {
    matrices_ = stage(machine, problem, arithmetic, threads);
  } else {
    slot_ = *plain_input(*sources_of(problem).front());
    matrices_ = problem.inputs[slot_];
  }
  for (int64_t& stride : matrices_.strides) stride *= size_of(arithmetic.a);
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr) return;

  const Layout image = matrices_;
  const ProductSize size = product_size(problem);
  const Layout pixels{image.shape.slice(0, 3), image.strides.slice(0, 3)};
  const std::optional<Layout> rows = conv->window.is_one_to_one() ? reshaped(pixels, {size.m}) : std::nullopt;
  matrices_ = {{size.batch, size.m, size.k},
               {conv->filter.shape.back() * size_of(arithmetic.a),
                rows ? rows->strides[0] : conv->window.stride[1] * image.strides[2], 0}};
  if (rows) return;
  indirection_ = {problem.shape, image, conv->window};
  if (!joins_taps(*conv)) return;
  indirection_->window.pad_before = zeros;
  indirection_->window.size[1] = 1;
}

/// Returns the layout of the copy.
Layout OperandA::stage(const Machine& machine, const Problem& problem, const Arithmetic& arithmetic, int threads) {
  Source source = *sources_of(problem).front();
  std::vector<Operand> inputs = problem.inputs;
  const Dims batched = source.shape;
  const auto* conv = problem.as<Conv>();
  if (const std::optional<int> slot = plain_input(source); slot && conv == nullptr) {
    // A matrix that is broadcast over the batch is copied once.
    for (int axis = 0; axis < batched.size() - 2; ++axis) {
      if (inputs[*slot].strides[axis] == 0) source.shape[axis] = inputs[*slot].shape[axis] = 1;
    }
  }
  Dims padded = source.shape;
  padded.back() = round_up(padded.back(), arithmetic.group());
  has_padded_words_ = padded != source.shape;
  if (conv != nullptr && joins_taps(*conv)) {
    unpadded_image_ = source.shape;
    for (const int axis : {0, 1}) padded[axis + 1] += conv->window.pad_before[axis] + conv->window.pad_after[axis];
  }
  Layout copy = row_major(padded);
  staged_bytes_ = element_count(padded) * size_of(arithmetic.a);
  if (unpadded_image_) {
    staged_origin_ =
        offset_of({0, conv->window.pad_before[0], conv->window.pad_before[1], 0}, copy.strides) * size_of(arithmetic.a);
  }
  const std::optional<int> slot = plain_input(source);
  if (slot && conv != nullptr && arithmetic.group() == 4 && padded.back() == 4 && inputs[*slot].strides[2] == 1) {
    slot_ = *slot;
    planes_ = {machine.kernels->quantised, inputs[*slot], copy.strides};
    has_padded_words_ = false;  // The kernel writes whole words.
    return copy;
  }
  staging_.emplace(machine, inputs, source, Operand{{source.shape, copy.strides}, arithmetic.a}, threads);
  for (int axis = 0; axis < batched.size(); ++axis) {
    if (source.shape[axis] == batched[axis]) continue;
    copy.shape[axis] = batched[axis];
    copy.strides[axis] = 0;
  }
  return copy;
}

void OperandA::clear_padding(std::byte* staged) const {
  std::byte* cleared = staged;
  if (!has_padded_words_) {
    const Dims& shape = *unpadded_image_;
    const Dims& strides = indirection_->image.strides;
    for (int64_t image = 0; image < shape[0]; ++image) {
      for (int64_t line = 0; line < shape[1]; ++line) {
        std::byte* const inside = staged + staged_origin_ + image * strides[0] + line * strides[1];
        std::memset(cleared, 0, inside - cleared);
        cleared = inside + shape[2] * strides[2];
      }
    }
  }
  std::memset(cleared, 0, staged + staged_bytes_ - cleared);
}

void OperandA::stage_planes(const Arguments& arguments, std::byte* target) const {
  const auto& [shape, strides] = planes_->image;
  for (int64_t image = 0; image < shape[0]; ++image) {
    for (int64_t line = 0; line < shape[1]; ++line) {
      const Dims first{image, line, 0, 0};
      planes_->kernels->interleave_planes({arguments.operands[slot_].pointer() + offset_of(first, strides), strides[3]},
                                          {shape[3], shape[2]}, target + offset_of(first, planes_->staged_strides));
    }
  }
}

const std::byte* OperandA::start(const Arguments& arguments, std::byte* workspace) const {
  if (!staging_ && !planes_) return arguments.operands[slot_].pointer();
  if (has_padded_words_ || unpadded_image_) clear_padding(workspace);
  planes_ ? stage_planes(arguments, workspace + staged_origin_) : staging_->run(arguments, workspace + staged_origin_);
  return workspace;
}

void OperandA::locate(const std::byte* data, const BlockOfA& block, const std::byte** table, GemmBlock& product) const {
  data += batch_offset(matrices_, block.batch) + block.words.first * word_bytes_;
  product.segments = block.segments.size;
  product.depth = block.words.size;
  product.a_pitch = matrices_.strides[matrices_.rank() - 2];
  if (indirection_) {
    indirection_->locate(data, block.rows, block.segments, table);
    product.a_table = table;
  } else {
    product.a = data + block.rows.first * product.a_pitch;
  }
}

ChannelsLastImage::ChannelsLastImage(const Machine& machine, const Problem& problem, DType dtype, int threads) {
  const Source& image = *sources_of(problem).front();
  slot_ = input_in_place(problem, image, dtype);
  layout_ = slot_ ? Layout{problem.inputs[*slot_]} : row_major(image.shape);
  if (slot_) return;
  staging_.emplace(machine, problem.inputs, image, Operand{layout_, dtype}, threads);
  staged_bytes_ = element_count(image.shape) * size_of(dtype);
}

const std::byte* ChannelsLastImage::start(const Arguments& arguments, std::byte* workspace) const {
  if (slot_) return arguments.operands[*slot_].pointer();
  staging_->run(arguments, workspace);
  return workspace;
}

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

bool is_a_staged(const Problem& problem, const Arithmetic& arithmetic) {
  const Source& source = *sources_of(problem).front();
  const auto* conv = problem.as<Conv>();
  return !input_in_place(problem, source, arithmetic.a) || source.shape.back() % arithmetic.group() != 0 ||
         (conv != nullptr && joins_taps(*conv));
}

RowShape row_shape(const Problem& problem, const Arithmetic& arithmetic) {
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr) return {1, ceil_div(product_size(problem).k, arithmetic.group())};
  const auto [rows, columns] = conv->window.size;
  const int64_t words = ceil_div(conv->filter.shape.back(), arithmetic.group());
  return joins_taps(*conv) ? RowShape{rows, columns * words} : RowShape{rows * columns, words};
}

}  // namespace baton::cpu
