// Places an ExprProgram's values in scratch memory as a register allocator would, so that as few tiles as possible are
// live at once. The size of a tile then follows from the room in the cache.
#include <algorithm>
#include <bit>
#include <utility>

#include "cpu/evaluator/expr_program.hpp"

namespace baton::cpu {
namespace {

constexpr int64_t reduction_tile_bytes = 36 << 10;
constexpr int64_t max_tile_elements = 2048;

/// A tile that goes straight from memory to memory needs no room in the cache, so it can spread its overhead further.
constexpr int64_t copied_tile_elements = 8192;

/// The bytes of an element of a value that varies by row.
constexpr int64_t widest_by_row = 8;

}  // namespace

class ScratchAllocator {
 public:
  using Operation = ExprProgram::Operation;
  using Action = ExprProgram::Action;

  ScratchAllocator(ExprProgram& program, const Problem& problem, const ExprProgram::Options& options)
      : program_(program), operations_(program.operations_), problem_(problem), options_(options) {}

  void allocate() {
    std::vector<int> last = last_uses();
    int64_t widest = 4;
    int64_t end = round_up(std::ssize(operations_) * int64_t{sizeof(TileValue)}, cache_line);
    for (int number = 0; number < operations_.size(); ++number) {
      Operation& operation = operations_[number];
      if (operation.variation == Variation::uniform) {
        operation.offset = std::exchange(end, end + chunk * operation.held_bytes);
      } else if (last[number] >= 0) {
        program_.varying_operations_.push_back(number);
        if (operation.variation == Variation::by_element) widest = std::max<int64_t>(widest, operation.held_bytes);
      }
    }
    if (options_.keeps_fixed_values) hoist_fixed_values(last);
    const int64_t tiles = assign_buffers(Variation::by_element, last);
    const int64_t columns = assign_buffers(Variation::by_row, last);
    program_.is_bufferless_ = tiles + columns == 0;

    choose_tile(tiles, columns, widest);
    const int64_t tile_bytes = round_up(program_.capacity_, chunk) * widest;
    const int64_t column_bytes = round_up(program_.tallest_, chunk) * widest_by_row;
    for (const int number : program_.varying_operations_) {
      Operation& operation = operations_[number];
      const bool is_column = operation.variation == Variation::by_row;
      operation.offset =
          end + (is_column ? tiles * tile_bytes + operation.offset * column_bytes : operation.offset * tile_bytes);
    }
    program_.scratch_bytes_ = end + tiles * tile_bytes + columns * column_bytes;
  }

 private:
  /// For each operation, the last one that uses its value, or -1 if none does.
  std::vector<int> last_uses() const {
    const int count = static_cast<int>(operations_.size());
    std::vector<int> last(count, -1);
    for (const ExprProgram::Store& store : program_.stores_) last[store.operation] = count;
    if (options_.kept) last[program_.kept_operation_] = count;
    for (int operation = count - 1; operation >= 0; --operation) {
      if (last[operation] < 0) continue;
      for (const int argument : operations_[operation].arguments) last[argument] = std::max(last[argument], operation);
    }
    return last;
  }

  /// Numbers the buffers that the operations of one variation write to, and returns how many there are.
  int64_t assign_buffers(Variation variation, std::vector<int> last) {
    std::vector<int64_t> free;
    int64_t buffers = 0;
    for (const int number : program_.varying_operations_) {
      Operation& operation = operations_[number];
      const auto release_arguments = [&](bool only_overwritable) {
        for (const int argument : operation.arguments) {
          const Operation& source = operations_[argument];
          const bool is_elementwise =
              operation.action == Action::call ||
              (operation.action == Action::row_chain && operation.variation == Variation::by_element);
          const bool is_overwritable = is_elementwise && source.action != Action::broadcast && !source.may_repeat_row &&
                                       source.held_bytes == operation.held_bytes;
          if (last[argument] != number || source.variation != variation || program_.is_view(source)) continue;
          if (only_overwritable && (!is_overwritable || operation.variation != variation)) continue;
          free.push_back(source.offset);
          last[argument] = 0;
        }
      };
      release_arguments(true);
      if (operation.variation == variation && !operation.copies_to_output && !program_.is_view(operation)) {
        if (free.empty()) free.push_back(buffers++);
        operation.offset = free.back();
        free.pop_back();
      }
      release_arguments(false);
    }
    return buffers;
  }

  bool reads_columns(const Operation& operation) const {
    if (operation.action != Action::read) return false;
    const ExprProgram::View& view = program_.views_[operation.slot];
    return view.column_stride != 0 && std::ranges::count(view.strides, 0) == view.rank() - 1;
  }

  /// Moves the operations whose values are fixed to the front, and keeps those values from tile to tile.
  void hoist_fixed_values(std::vector<int>& last) {
    std::vector<bool> is_fixed(operations_.size());
    const auto stays = [&](int number) {
      return is_fixed[number] || operations_[number].variation == Variation::uniform;
    };
    for (const int number : program_.varying_operations_) {
      const Operation& operation = operations_[number];
      const bool is_function = operation.action == Action::call || operation.action == Action::broadcast;
      const bool is_stored = std::ranges::count(program_.stores_, number, &ExprProgram::Store::operation) > 0;
      is_fixed[number] = !is_stored && (operation.action == Action::result || reads_columns(operation) ||
                                        (is_function && std::ranges::all_of(operation.arguments, stays)));
      for (const int argument : operation.arguments) {
        if (is_fixed[argument] && !is_fixed[number]) last[argument] = static_cast<int>(operations_.size());
      }
    }
    std::ranges::sort(program_.varying_operations_, {},
                      [&](int number) { return std::pair{!is_fixed[number], number}; });
    program_.fixed_count_ = static_cast<int>(std::ranges::count(is_fixed, true));
  }

  /// For so many buffers of values that vary by element, whose elements take `widest` bytes, and that vary by row.
  void choose_tile(int64_t tiles, int64_t columns, int64_t widest) {
    int64_t& capacity = program_.capacity_;
    int64_t& rows = program_.tallest_;
    const int64_t narrowest = std::clamp<int64_t>(problem_.shape[options_.plane.column_axis], 1, 32);
    const int64_t element_bytes = tiles * widest + columns * widest_by_row / narrowest + 1;
    const int64_t fitting = std::clamp(options_.live_bytes / element_bytes, chunk, max_tile_elements);
    capacity = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(fitting * 3 / 4));
    if (tiles == 0 && columns * widest_by_row <= 4 * narrowest) capacity = copied_tile_elements;
    rows = ceil_div(capacity, narrowest);
    if (options_.reduces_rows) {
      // Operations that vary by row cost mostly latency, so the more rows a tile has, the less each pays.
      const int64_t length = problem_.shape.back();
      // Views are read once for each reduction, so they too should stay in the cache.
      const auto is_read_again = [&](const Operation& operation) {
        return program_.is_view(operation) && program_.views_[operation.slot].row_stride != 0;
      };
      const int64_t live = tiles + std::ranges::count_if(operations_, is_read_again);
      rows = std::clamp<int64_t>(reduction_tile_bytes / (live * length * widest + columns * widest_by_row), 1,
                                 max_tile_elements);
      const auto is_transposed = [](const ExprProgram::View& view) {
        return view.row_stride == 1 && view.column_stride > 1;
      };
      if (std::ranges::any_of(program_.views_, is_transposed)) rows = round_up(rows, chunk);
      capacity = rows * length;
    }
  }

  ExprProgram& program_;
  std::vector<Operation>& operations_;
  const Problem& problem_;
  const ExprProgram::Options& options_;
};

bool ExprProgram::is_view(const Operation& operation) const {
  return operation.action == Action::read && operation.in_place && !operation.is_chunked &&
         operation.variation == Variation::by_element && views_[operation.slot].column_stride == 1;
}

void ExprProgram::allocate_scratch(const Problem& problem, const Options& options) {
  ScratchAllocator{*this, problem, options}.allocate();
}

}  // namespace baton::cpu
