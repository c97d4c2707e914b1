// Convolution as one GEMM and an overlap-add, which Caffe calls col2im.
//
// Gathering each output's window suits neither a transposed convolution, where most of the window lies on the zeros
// between the pixels, nor a convolution with a few filters, which leaves most lanes of a vector idle. So this goes the
// other way. Each *input* pixel is multiplied by every tap of every filter, [pixels, c] by [c, r·s·o], and each product
// is added to the output pixel that it belongs to. No inserted zero is multiplied, so none turns an infinity into NaN.
//
// A task owns a tile of the output, so that threads never add to the same sums. Input pixels near a tile's border
// contribute to its neighbours too, and are multiplied by each task that needs them.
//
// A planar (NCHW) image would have to be transposed first, which costs more than a product with few columns. So the
// variant `col2im-planar` computes the transposed product, [r·s·o, c] by [c, pixels], and transposes only that.
//
// Taps are numbered in reverse here. With that, a pixel's products for one row of taps are contiguous in the output.
#include <algorithm>
#include <cstring>

#include "core/text.hpp"
#include "cpu/routes/blocking.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/filter_format.hpp"

namespace baton::cpu {
namespace {

/// One GEMM call takes this many input pixels and up to this many bytes of columns, so its products stay in L1.
constexpr int64_t block_pixels = 48;
constexpr int64_t widest_block_bytes = 512;

/// The same for a planar image, whose planes are read in runs of this many pixels.
constexpr int64_t planar_block_pixels = 128;
constexpr int64_t planar_block_columns = 48;

enum class ImageForm : bool { channels_last, planar };

/// Along one axis, tap `j` of input pixel `i` is added to output `i * spacing + shift + j * dilation`.
struct ScatterAxis {
  ScatterAxis(const Conv& conv, int axis)
      : taps(conv.window.size[axis]),
        dilation(conv.window.dilation[axis]),
        spacing(conv.image_dilation[axis]),
        shift(conv.window.pad_before[axis] - (taps - 1) * dilation),
        pixels{0, conv.image.shape[axis + 1]} {
    if (is_transposed(conv)) return;
    // An ordinary convolution multiplies the zeros of its padding too.
    pixels = {-conv.window.pad_before[axis], conv.window.pad_before[axis] + pixels.size + conv.window.pad_after[axis]};
  }

  int64_t output_of(int64_t pixel, int64_t tap) const { return pixel * spacing + shift + tap * dilation; }

  /// The input pixels of which the first of `some_taps` lands before the end of `outputs`, and the last not before
  /// their start.
  Interval pixels_for(Interval outputs, Interval some_taps) const {
    const auto first_reaching = [&](int64_t output, int64_t tap) {
      return pixels.first + ceil_div(std::max<int64_t>(output - output_of(pixels.first, tap), 0), spacing);
    };
    const int64_t first = first_reaching(outputs.first, some_taps.end() - 1);
    return overlap(pixels, {first, first_reaching(outputs.end(), some_taps.first) - first});
  }

  int64_t taps;
  int64_t dilation;
  int64_t spacing;
  int64_t shift;
  Interval pixels;
};

/// The sizes of one group's product, and how it is cut into tasks and blocks.
struct Col2imBlocking {
  Col2imBlocking(const Machine& machine, const Problem& problem, ImageForm form, int threads)
      : is_planar(form == ImageForm::planar),
        arithmetic(widening_arithmetic(machine, result_type(problem))),
        down(*problem.as<Conv>(), 0),
        across(*problem.as<Conv>(), 1),
        output(problem.shape),
        groups(problem.as<Conv>()->groups),
        channels(problem.as<Conv>()->filter.shape.back()),
        filters(output.back() / groups),
        columns(down.taps * across.taps * filters),
        panel_columns(machine.kernels->panel_columns(arithmetic.sum)),
        pitch(std::min(panel_columns, round_up(columns, machine.kernels->lanes(arithmetic.sum)))),
        margin(across.dilation == 1 ? across.taps - 1 : 0) {
    const int64_t word = arithmetic.word_bytes();
    const int64_t block_bytes = std::min(widest_block_bytes, machine.l2_bytes / 4 / std::max<int64_t>(channels, 1));
    block_columns = std::max<int64_t>(block_bytes / word / panel_columns, 1) * panel_columns;
    if (is_planar) block_columns = columns;

    // A tile's sums take up to half of L2. It is at least a few windows high, so that its border is a small part of it.
    const int64_t pixels = std::max<int64_t>(machine.l2_bytes / 2 / word / std::max<int64_t>(filters, 4), 1);
    const int64_t least_height = std::min(output[1], 4 * std::max(down.taps, down.spacing));
    tiles.columns = ceil_div(output[2], std::max(pixels / least_height, 4 * across.taps));
    tiles.rows = ceil_div(output[1], std::max<int64_t>(pixels / ceil_div(output[2], tiles.columns), 1));
    const bool splits_lines = output[1] / down.spacing < 2 * threads && output[2] > output[1];
    int64_t& parts = splits_lines ? tiles.columns : tiles.rows;
    while (tasks() % threads != 0 && tasks() < 4 * threads && parts < output[splits_lines ? 2 : 1]) ++parts;
    tile = {ceil_div(output[1], tiles.rows), ceil_div(output[2], tiles.columns)};
  }

  int64_t tasks() const { return output[0] * groups * tiles.count(); }
  int64_t panels() const { return ceil_div(columns, panel_columns); }

  /// The packed filters are [group, panel, channel, column].
  int64_t panel_bytes() const { return channels * pitch * arithmetic.word_bytes(); }

  bool is_planar;
  Arithmetic arithmetic;
  ScatterAxis down;
  ScatterAxis across;
  Dims output;
  int64_t groups;
  int64_t channels;  ///< In a group, as are the next two.
  int64_t filters;
  int64_t columns;  ///< Of B: [r, s, o].
  int64_t panel_columns;
  int64_t pitch;
  int64_t block_columns = 0;

  /// A line of a tile's sums has this many unused pixels on each side, so that a row of taps never needs clipping.
  int64_t margin;
  Extent tiles;
  Extent tile;  ///< The largest.
};

double col2im_cycles(const Machine& machine, const Problem& problem, ImageForm form, int threads) {
  const Col2imBlocking blocking{machine, problem, form, threads};
  const auto pixels_along = [](const ScatterAxis& axis, int64_t outputs) {
    return std::min(axis.pixels.size, ceil_div(outputs + axis.taps - 1, axis.spacing));
  };
  const int64_t pixels =
      pixels_along(blocking.down, blocking.tile.rows) * pixels_along(blocking.across, blocking.tile.columns);
  const int64_t lanes = machine.kernels->lanes(blocking.arithmetic.sum);
  const int64_t run = (blocking.margin + 1) * blocking.filters;
  const double adding = real(blocking.columns / run) * (1.5 * real(run / lanes) + real(run % lanes));
  const Extent product = blocking.is_planar ? Extent{blocking.columns, pixels} : Extent{pixels, blocking.columns};
  const double transposing = blocking.is_planar ? 0.5 * real(blocking.columns) : 0;
  const double task = kernel_cycles(machine, blocking.arithmetic, product, {1, blocking.channels}) +
                      real(pixels) * (adding + transposing + 2) + 200 * real(blocking.tile.rows) +
                      real(blocking.tile.count() * blocking.filters) * element_cycles(machine, output_values(problem));
  const Source& image = problem.as<Conv>()->image;
  const bool is_in_place = blocking.is_planar || input_in_place(problem, image, blocking.arithmetic.a);
  return (is_in_place ? 0 : staging_cycles(machine, image, threads)) +
         overlapped(real(ceil_div(blocking.tasks(), threads)) * task,
                    traffic_cycles(machine, cost_of(problem).bytes, threads));
}

class Col2imPacker final : public Launcher {
 public:
  Col2imPacker(const Machine& machine, const Col2imBlocking& blocking, const Operand& filter)
      : threads_(machine.budget(filter.constant ? machine.threads : 1)),
        blocking_(blocking),
        filter_(filter),
        read_(machine.kernels->reader(filter.dtype)) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const int64_t filters = blocking_.filters;
    const int64_t panels = blocking_.panels();
    parallel_for(threads_, blocking_.channels == 0 ? 0 : blocking_.groups * panels, [&](int64_t task) {
      const Interval columns =
          overlap({0, blocking_.columns}, {task % panels * blocking_.panel_columns, blocking_.panel_columns});
      std::byte* const panel = arguments.operands[1].pointer() + task * blocking_.panel_bytes();
      for (int64_t column = columns.first, count = 0; column < columns.end(); column += count) {
        count = std::min(columns.end() - column, filters - column % filters);
        const int64_t tap = (blocking_.columns - 1 - column) / filters;
        const Dims first{task / panels * filters + column % filters, tap / filter_.shape[2], tap % filter_.shape[2], 0};
        read_({arguments.operands[0].pointer() + offset_of(first, filter_.strides) * size_of(filter_.dtype),
               filter_.strides[3], filter_.strides[0]},
              {panel + (column - columns.first) * blocking_.arithmetic.word_bytes(), blocking_.pitch},
              {blocking_.channels, count});
      }
    });
  }

 private:
  ThreadBudget threads_;
  Col2imBlocking blocking_;
  Operand filter_;
  CopyKernel read_;
};

class Col2imLauncher final : public Launcher {
 public:
  Col2imLauncher(const Machine& machine, const Problem& problem, const Col2imBlocking& blocking, int threads)
      : threads_(machine.budget(threads)),
        blocking_(blocking),
        word_(blocking.arithmetic.word_bytes()),
        accumulate_(machine.kernels->accumulate(blocking.arithmetic.sum)),
        epilogue_(*machine.kernels, problem, {.uses_post_ops = false}),
        transpose_(machine.kernels->reader(blocking.arithmetic.sum)),
        filter_slot_(*plain_input(problem.as<Conv>()->filter)) {
    if (blocking.is_planar) {
      image_slot_ = *plain_input(problem.as<Conv>()->image);
      pixels_.image = problem.inputs[image_slot_];
      filter_strides_ = problem.inputs[filter_slot_].strides;
    } else {
      pixels_.image = channels_last_.emplace(machine, problem, blocking.arithmetic.a, threads).layout();
    }
    for (int64_t& stride : pixels_.image.strides) stride *= word_;

    line_bytes_ = (blocking.tile.columns + 2 * blocking.margin) * blocking.filters * word_;
    sums_offset_ = (blocking.is_planar ? 2 * planar_block_pixels : block_pixels) * blocking.block_columns * word_;
    thread_bytes_ = round_up(sums_offset_ + blocking.tile.rows * line_bytes_, allocation_alignment);
  }

  template <ImageForm form>
  static Prepared prepare(const Machine& machine, const Problem& problem, int threads) {
    const Col2imBlocking blocking{machine, problem, form, threads};
    const auto launcher = std::make_shared<Col2imLauncher>(machine, problem, blocking, threads);
    if (blocking.is_planar) return {launcher, threads * launcher->thread_bytes_};
    const int slot = launcher->filter_slot_;
    return with_packed_filter(problem,
                              {launcher, threads * launcher->thread_bytes_ + launcher->channels_last_->staged_bytes()},
                              {slot, formatted("cpu col2im panels of {}, {} groups", blocking.pitch, blocking.groups),
                               blocking.groups * blocking.panels() * blocking.panel_bytes(),
                               std::make_shared<Col2imPacker>(machine, blocking, problem.inputs[slot])});
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const workspace = arguments.workspace.pointer();
    const std::byte* const image = channels_last_
                                       ? channels_last_->start(arguments, workspace + threads_.size * thread_bytes_)
                                       : arguments.operands[image_slot_].pointer();
    parallel_region(threads_, blocking_.tasks(), [&](TaskRange& tasks) {
      for (const int64_t task : tasks) run_task(arguments, image, task, workspace + tasks.thread() * thread_bytes_);
    });
  }

 private:
  struct Task {
    const std::byte* image;    ///< The group's first channel in the first pixel of one image.
    const std::byte* filters;  ///< The group's first panel, or for a planar image, its first filter.
    Interval lines;            ///< Of the output, as is the next.
    Interval pixels;
    std::byte* products;
    std::byte* sums;
  };

  /// The sums of an output pixel, which may lie in the margin.
  std::byte* sums_at(const Task& task, int64_t line, int64_t pixel) const {
    return task.sums + (line - task.lines.first) * line_bytes_ +
           (pixel - task.pixels.first + blocking_.margin) * blocking_.filters * word_;
  }

  void run_task(const Arguments& arguments, const std::byte* images, int64_t number, std::byte* scratch) const {
    const Dims& output = blocking_.output;
    const Dims place = index_at(number, {output[0], blocking_.tiles.rows, blocking_.tiles.columns, blocking_.groups});
    const int64_t group = place[3];
    const int64_t channel_bytes = blocking_.is_planar ? pixels_.image.strides[3] : word_;
    const int64_t group_bytes = blocking_.is_planar ? blocking_.filters * filter_strides_[0] * word_
                                                    : blocking_.panels() * blocking_.panel_bytes();
    const Task task{images + place[0] * pixels_.image.strides[0] + group * blocking_.channels * channel_bytes,
                    arguments.operands[filter_slot_].pointer() + group * group_bytes,
                    part_of(output[1], blocking_.tiles.rows, place[1]),
                    part_of(output[2], blocking_.tiles.columns, place[2]),
                    scratch,
                    scratch + sums_offset_};
    std::memset(task.sums, 0, task.lines.size * line_bytes_);
    for (int64_t column = 0; column < blocking_.columns; column += blocking_.block_columns) {
      add_columns(task, overlap({0, blocking_.columns}, {column, blocking_.block_columns}));
    }
    for (int64_t line = task.lines.first; line < task.lines.end(); ++line) {
      const Corner corner{(place[0] * output[1] + line) * output[2] + task.pixels.first, group * blocking_.filters};
      epilogue_.complete(arguments, corner, {task.pixels.size, blocking_.filters},
                         {sums_at(task, line, task.pixels.first), blocking_.filters});
    }
  }

  /// Multiplies a block of B's columns by all the input pixels that they carry into the task's tile.
  void add_columns(const Task& task, Interval columns) const {
    const int64_t width = blocking_.across.taps;
    const int64_t first_tap = columns.first / blocking_.filters;
    const int64_t last_tap = (columns.end() - 1) / blocking_.filters;
    const Interval tap_rows{first_tap / width, last_tap / width - first_tap / width + 1};
    const Interval tap_columns =
        tap_rows.size == 1 ? Interval{first_tap % width, last_tap - first_tap + 1} : Interval{0, width};
    const Interval lines = blocking_.down.pixels_for(task.lines, tap_rows);
    const Interval pixels = blocking_.across.pixels_for(task.pixels, tap_columns);
    blocking_.is_planar ? multiply_planes(task, lines, pixels) : multiply_pixels(task, lines, pixels, columns);
  }

  void multiply_pixels(const Task& task, Interval lines, Interval pixels, Interval columns) const {
    // That rectangle of the input is the output of a pointwise convolution whose padding is its corner, negated.
    Indirection rectangle = pixels_;
    rectangle.output = {1, lines.size, pixels.size};
    rectangle.window.pad_before = {-lines.first, -pixels.first};
    std::array<const std::byte*, block_pixels> table;
    const int64_t panel_bytes = blocking_.panel_bytes();
    GemmBlock product{.depth = blocking_.channels,
                      .a_pitch = pixels_.image.strides[2],
                      .a_table = table.data(),
                      .b = task.filters + columns.first / blocking_.panel_columns * panel_bytes,
                      .b_pitch = blocking_.pitch,
                      .panel_stride = panel_bytes / word_,
                      .post_ops = {.out = {{task.products, columns.size}}}};
    const int64_t block_bytes = ceil_div(columns.size, blocking_.panel_columns) * panel_bytes;
    const int64_t total = lines.size * pixels.size;
    const int64_t calls = ceil_div(total, block_pixels);
    for (int64_t call = 0; call < calls; ++call) {
      const Interval rows = part_of(total, calls, call);
      rectangle.locate(task.image, rows, {0, 1}, table.data());
      product.extent = {rows.size, columns.size};
      if (call + 1 == calls && columns.end() < blocking_.columns)
        product.next = {product.b + block_bytes, 1, block_bytes};
      blocking_.arithmetic.multiply(product);
      add_products(task, lines, pixels, rows, columns);
    }
  }

  /// The filter's taps are the rows of A, and the image is read in place as B. It takes all columns at once.
  void multiply_planes(const Task& task, Interval lines, Interval pixels) const {
    const int64_t columns = blocking_.columns;
    std::array<const std::byte*, planar_block_columns> taps;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t tap = (columns - 1 - column) / blocking_.filters;
      const Dims place{column % blocking_.filters, tap / blocking_.across.taps, tap % blocking_.across.taps, 0};
      taps[column] = task.filters + offset_of(place, filter_strides_) * word_;
    }
    const Dims& strides = pixels_.image.strides;
    const int64_t total = lines.size * pixels.size;
    const int64_t contiguous = strides[1] == pixels.size * word_ ? total : pixels.size;
    std::byte* const transposed = task.products + planar_block_pixels * columns * word_;
    for (Interval rows; rows.end() < total;) {
      rows = {rows.end(), std::min(planar_block_pixels, contiguous - rows.end() % contiguous)};
      blocking_.arithmetic.multiply({.extent = {columns, rows.size},
                                     .depth = blocking_.channels,
                                     .a_table = taps.data(),
                                     .b = task.image + (lines.first + rows.first / pixels.size) * strides[1] +
                                          (pixels.first + rows.first % pixels.size) * word_,
                                     .b_pitch = strides[3] / word_,
                                     .panel_stride = blocking_.panel_columns,
                                     .post_ops = {.out = {{transposed, planar_block_pixels}}}});
      transpose_({transposed, 1, planar_block_pixels}, {task.products, columns}, {rows.size, columns});
      add_products(task, lines, pixels, rows, {0, columns});
    }
  }

  /// `rows` are the pixels that were multiplied, counted through the rectangle of `lines` and `pixels`.
  void add_products(const Task& task, Interval lines, Interval pixels, Interval rows, Interval columns) const {
    for (int64_t row = rows.first, count = 0; row < rows.end(); row += count) {
      count = std::min(rows.end() - row, pixels.size - row % pixels.size);
      overlap_add(task, task.products + (row - rows.first) * columns.size * word_, lines.first + row / pixels.size,
                  {pixels.first + row % pixels.size, count}, columns);
    }
  }

  /// Adds the products of some neighbouring pixels of one input line, a run of contiguous columns at a time.
  void overlap_add(const Task& task, std::byte* products, int64_t line, Interval pixels, Interval columns) const {
    const ScatterAxis& across = blocking_.across;
    const int64_t filters = blocking_.filters;
    const int64_t run_taps = blocking_.margin + 1;
    const int64_t run_columns = run_taps * filters;
    for (int64_t run = columns.first / run_columns; run * run_columns < columns.end(); ++run) {
      const int64_t output_line = blocking_.down.output_of(line, run * run_taps / across.taps);
      if (!task.lines.contains(output_line)) continue;
      const int64_t tap = run * run_taps % across.taps;
      const Interval landing = overlap(pixels, across.pixels_for(task.pixels, {tap, run_taps}));
      if (landing.size == 0) continue;
      const Interval part = overlap(columns, {run * run_columns, run_columns});
      const int64_t from = (landing.first - pixels.first) * columns.size + part.first - columns.first;
      std::byte* const to = sums_at(task, output_line, across.output_of(landing.first, tap));
      accumulate_({products + from * word_, columns.size},
                  {to + (part.first - run * run_columns) * word_, across.spacing * filters}, {landing.size, part.size});
    }
  }

  ThreadBudget threads_;
  Col2imBlocking blocking_;
  int64_t word_;
  AccumulateKernel accumulate_;
  Epilogue epilogue_;
  CopyKernel transpose_;
  int filter_slot_;
  std::optional<ChannelsLastImage> channels_last_;
  int image_slot_ = 0;  ///< Only for a planar image, as is the next.
  Dims filter_strides_;
  Indirection pixels_;

  // A thread's workspace holds one GEMM call's products, and then a tile's sums.
  int64_t line_bytes_ = 0;
  int64_t sums_offset_ = 0;
  int64_t thread_bytes_ = 0;
};

/// The filter is read as it lies, so it must not be one that several shapes share in packed form.
bool can_multiply_planes(const Problem& problem) {
  const Conv& conv = *problem.as<Conv>();
  const std::optional<int> image = plain_input(conv.image);
  const std::optional<int> filter = input_in_place(problem, conv.filter, DType::f32);
  if (!is_transposed(conv) || !image || !filter || problem.inputs[*filter].shared_by_shapes) return false;
  const Dims& shape = conv.filter.shape;
  return problem.inputs[*image].dtype == DType::f32 && problem.inputs[*image].strides[2] == 1 &&
         element_count(shape.slice(0, 3)) <= planar_block_columns * conv.groups && shape.back() > 1 &&
         shape.back() <= max_kc;
}

template <ImageForm form>
void offer_variant(const OfferContext& context, std::string_view name) {
  context.add(
      "cpu.conv", name, [&](int threads) { return col2im_cycles(context.machine, *context.problem, form, threads); },
      Col2imLauncher::prepare<form>);
}

}  // namespace

void offer_col2im(const OfferContext& context) {
  const Problem& problem = *context.problem;
  if (const char* obstacle = format_obstacle(context.machine, problem, FilterFormat::col2im)) {
    if (is_transposed(*problem.as<Conv>())) context.refuse("cpu.conv", obstacle);
    return;
  }
  offer_variant<ImageForm::channels_last>(context, "col2im");
  if (can_multiply_planes(problem)) offer_variant<ImageForm::planar>(context, "col2im-planar");
}

}  // namespace baton::cpu
