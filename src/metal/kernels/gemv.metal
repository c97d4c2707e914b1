// Matrix-vector products (GEMV), which are bound by reading the matrix once. `Matrix` is the large operand, and each
// line of the other, `Input`, is a vector. At each step a lane multiplies a 4x4 block of the matrix, which is four
// vector loads.
//
// The lanes of a SIMD-group lie along the matrix's contiguous axis. If that is depth, all 32 share four outputs and add
// up with `simd_sum`. Otherwise eight (`lanes_across`) lie side by side, four deep.
enum : int {
  along_depth = Matrix::runs_along_depth,
  simdgroup_lines = lanes_across * vector_size,
  group_lines = group_size / simd_width * simdgroup_lines,
  depth_step = simd_width / lanes_across * vector_size,
};

struct LaneSums {
  Batch batch;
  Line<Input> input;
  Line<Matrix> lines[vector_size];
  float sums[vector_size];

  template <bool is_checked>
  void add_block(thread const Operands& at, Index depth, Index depth_left) {
    const Vector x = load_vector<Input, is_checked>(at, batch, input, depth, depth_left);
    UNROLL for (int i = 0; i < vector_size; ++i) {
      const int deeper = along_depth ? 0 : i;
      const Vector weights =
          load_vector<Matrix, is_checked>(at, batch, lines[along_depth ? i : 0], depth + deeper, depth_left - deeper);
      UNROLL for (int j = 0; j < vector_size; ++j) {
        const int output = along_depth ? i : j;
        sums[output] =
            metal::fma(ElementFormat::load(x[along_depth ? j : i]), ElementFormat::load(weights[j]), sums[output]);
      }
    }
  }
};

inline float sum_along_depth(float sum) {
  if (along_depth) return metal::simd_sum(sum);
  UNROLL for (int mask = lanes_across; mask < simd_width; mask *= 2) sum += metal::simd_shuffle_xor(sum, ushort(mask));
  return sum;
}

inline void run(thread const Operands& at, ThreadPosition here) {
  if (is_adding_splits(at, here)) return add_splits(at, here);
  // The vectors are innermost, so the threadgroups that read the same part of the matrix run close together.
  const Index input = here.group % Input::line_count(at);
  const Index block = here.group / Input::line_count(at);
  const Index blocks = blocks_of(group_lines, Matrix::line_count(at));
  const Index batch = block / blocks % size::batches(at);
  const Index split = block / blocks / size::batches(at);
  const Index simdgroup_line = block % blocks * group_lines + here.thread_index / simd_width * simdgroup_lines;
  if (simdgroup_line >= Matrix::line_count(at)) return;

  const int lane = here.thread_index % simd_width;
  const int depth_lane = lane / lanes_across;
  const Index first_line = simdgroup_line + lane % lanes_across * vector_size;
  LaneSums own;
  own.batch = batch_at(at, batch);
  own.input = line_at<Input>(at, input);
  UNROLL for (int i = 0; i < vector_size; ++i) {
    own.lines[i] = line_at<Matrix>(at, first_line + i);
    own.sums[i] = 0;
  }

  const DepthRange range = depth_range(at, split);
  Index depth = range.begin + depth_lane * vector_size;
  if (has_whole_vectors<Matrix>(at, first_line + vector_size)) {
    for (; depth + vector_size <= range.end; depth += depth_step) own.add_block<false>(at, depth, range.end - depth);
  }
  for (; depth < range.end; depth += depth_step) own.add_block<true>(at, depth, range.end - depth);

  // Each of the first four lanes along depth stores one output.
  float total = 0;
  UNROLL for (int i = 0; i < vector_size; ++i) {
    const float sum = sum_along_depth(own.sums[i]);
    if (i == depth_lane) total = sum;
  }
  const Index line = first_line + depth_lane;
  if (depth_lane >= vector_size || line >= Matrix::line_count(at)) return;
  store_sum(at, output_row(at, split, batch, matrix_is_a ? line : input), matrix_is_a ? input : line, total);
}
