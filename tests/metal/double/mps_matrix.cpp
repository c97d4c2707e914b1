// MPSMatrixMultiplication, in plain loops.
#include <numeric>

#include "metal/double/mps.hpp"

namespace baton::metal::imitation {
namespace {

struct Layout {
  Uint rows, columns, matrices, row_bytes, matrix_bytes;
  MpsType type;
};
struct MatrixDescriptor : Object {
  Layout layout{};
};
struct Matrix : Object {
  Uint place(Uint batch, Uint row, Uint column) const {
    return (batch * layout.matrix_bytes + row * layout.row_bytes) / size_of(layout.type) + column;
  }
  bool has(Uint matrices, Uint rows, Uint columns, bool is_transposed) const {
    if (is_transposed) std::swap(rows, columns);
    return matrices <= layout.matrices && rows <= layout.rows && columns <= layout.columns;
  }
  float at(Uint batch, Uint row, Uint column, bool is_transposed) const {
    return load(layout.type, data, is_transposed ? place(batch, column, row) : place(batch, row, column));
  }

  Held<Buffer> buffer;
  std::byte* data = nullptr;
  Layout layout{};
};
struct Product {
  bool transposes_left, transposes_right;
  Uint m, n, k;
  double alpha, beta;
  Uint batches = 1;
};
struct Multiplication : Object {
  Product product{};
};

void multiply(const Product& product, const Matrix& left, const Matrix& right, const Matrix& result) {
  Values row(product.k);
  Values columns(product.n * product.k);
  for (Uint batch = 0; batch < product.batches; ++batch) {
    for (Uint i = 0; i < columns.size(); ++i) {
      columns[i] = right.at(batch, i % product.k, i / product.k, product.transposes_right);
    }
    for (Uint i = 0; i < product.m; ++i) {
      for (Uint k = 0; k < product.k; ++k) row[k] = left.at(batch, i, k, product.transposes_left);
      for (Uint j = 0; j < product.n; ++j) {
        const double sum = std::inner_product(row.begin(), row.end(), &columns[j * product.k], 0.0);
        const double old = product.beta == 0 ? 0 : product.beta * result.at(batch, i, j, false);
        store(result.layout.type, result.data, result.place(batch, i, j),
              static_cast<float>(product.alpha * sum + old));
      }
    }
  }
}

}  // namespace

void implement_matrices() {
  implement(api::matrix_descriptor, [](auto... fields) {
    auto& descriptor = temporary<MatrixDescriptor>();
    const Layout& layout = descriptor.layout = {fields...};
    require(layout.rows * layout.columns * layout.matrices > 0, "an MPS matrix is empty");
    require(layout.row_bytes >= layout.columns * size_of(layout.type) && layout.row_bytes % size_of(layout.type) == 0 &&
                layout.matrix_bytes >= layout.rows * layout.row_bytes && layout.matrix_bytes % layout.row_bytes == 0,
            "an MPS matrix has strides that MPS does not take");
    require_within_4_gib(layout.matrices * layout.matrix_bytes);
    return &descriptor;
  });
  implement<Matrix>(api::new_matrix, [](Matrix& self, Id buffer, Uint offset, Id descriptor) {
    self.buffer = buffer;
    self.layout = as<MatrixDescriptor>(descriptor).layout;
    self.data = self.buffer->range(offset, self.layout.matrices * self.layout.matrix_bytes).data();
  });
  implement<Multiplication>(api::new_multiplication, [](Multiplication& self, Id device, auto... fields) {
    const Profile& gpu = as<Device>(device).profile;
    require(gpu.has_mps, "MPS is used on a device that it does not support");
    require(gpu.apple_family != 7 && gpu.apple_family != 8, "MPSMatrixMultiplication may give NaNs on M1 and M2");
    self.product = {fields...};
  });
  implement<Multiplication>(api::set_batch_size,
                            [](Multiplication& self, Uint count) { self.product.batches = count; });
  implement<Multiplication>(api::encode_multiplication, [](Multiplication& self, Id commands, Id a, Id b, Id c) {
    const Product& product = self.product;
    const Held<Matrix> left = a, right = b, result = c;
    require(left->has(product.batches, product.m, product.k, product.transposes_left) &&
                right->has(product.batches, product.k, product.n, product.transposes_right) &&
                result->has(product.batches, product.m, product.n, false),
            "an MPS matrix is smaller than its multiplication");
    require(left->layout.type == right->layout.type && size_of(result->layout.type) >= size_of(left->layout.type),
            "MPS does not multiply these types");
    as<CommandBuffer>(commands).add([=] { multiply(product, *left, *right, *result); });
  });
}

}  // namespace baton::metal::imitation
