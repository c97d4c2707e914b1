// Each element of a product is a dot product, which a few threads reduce as a row. This takes any product, and suits
// those that reuse too little to gain from tiles.
struct OutputElement {
  Batch batch;
  Row row;
  Index column;
};

// A convolution's groups lie side by side in the output, and a matmul's batches one after another.
inline OutputElement output_element(thread const Operands& at, Index number) {
  const Index line = number / size::columns(at);
  const Index batch = batches_are_inner ? line % size::batches(at) : line / size::rows(at);
  const Index row = batches_are_inner ? line / size::batches(at) : line % size::rows(at);
  return OutputElement{batch_at(at, batch), row_at(at, row), number % size::columns(at)};
}

// The terms of one lane's sum, in order.
struct Products {
  OutputElement output;
  Depth depth;
  Depth step;

  Value next(thread const Operands& at, Index) {
    const Value a = load_a(at, output.batch, output.row, depth);
    const Value b = load_b(at, output.batch, depth, output.column);
    depth = advance(at, depth, step);
    return math::multiply(a, b);
  }
};

inline void run(thread const Operands& at, ThreadPosition here) {
  const RowThreads threads = row_threads_of(at, here, here.group);
  const OutputElement output = output_element(at, threads.row);
  const Products products{output, depth_at(at, threads.lane), depth_at(at, threads.lanes)};
  const Sum<Value> own = reduce_lane<Sum<Value>>(at, threads, products, 0, size::depth(at));
  const Sum<Value> sum = merge_lanes(here, own, threads.lanes, threads.spacing);
  if (threads.has_row && threads.lane == 0) store(at, output.batch, output.row, output.column, Results{sum.value});
}
