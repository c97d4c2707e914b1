// Composer: writes an op that takes several Problems, such as einsum or a 3-D convolution, once for all its callers.
//
// The ONNX importer and recorded graphs add steps to a Builder, while an eager call launches each step at once. So such
// an op is a function of a Composer and its Values, and the Composer decides what a step is. Sizes are symbolic either
// way, and an eager call's are all numbers.
#pragma once

#include <initializer_list>
#include <typeinfo>
#include <variant>

#include "graph/ir/builder.hpp"
#include "problem/lower/reduction.hpp"

namespace baton::compose {

using Values = std::vector<Value>;

/// One of the structs in problem/lower/, borrowed and without its type.
struct AnyOp {
  template <class Op>
  explicit AnyOp(const Op& op)
      : lower([&op](SymOperands operands) { return op.lower(operands); }),
        type(&typeid(Op)),
        attributes(std::as_bytes(std::span{&op, 1})) {
    static_assert(std::has_unique_object_representations_v<Op>, "its bytes are a key, so it has no padding");
  }

  Lowering lower;
  const std::type_info* type;
  std::span<const std::byte> attributes;
};

/// Every `name` has static storage.
class Composer {
 public:
  virtual ~Composer() = default;

  /// A main step of the op, such as its product. The caller's choice of route applies to these steps alone.
  template <class Op>
  Value apply(std::string_view name, const Op& op, const Values& inputs,
              const std::vector<SymScalar>& scalars = {}) const {
    return add_step(name, AnyOp{op}, inputs, scalars, Importance::main);
  }
  /// A step that only prepares or finishes those, as all the functions below are.
  template <class Op>
  Value prepare(std::string_view name, const Op& op, const Values& inputs,
                const std::vector<SymScalar>& scalars = {}) const {
    return add_step(name, AnyOp{op}, inputs, scalars, Importance::auxiliary);
  }
  /// It copies `base` first if the view needs that.
  virtual Value view(const Value& base, const View& view) const = 0;
  /// A tensor of rank 0.
  virtual Value number(const SymScalar& value, DType dtype) const = 0;

  /// Applies an elementwise function from the table in problem/functions.cpp.
  Value map(std::string_view function, std::initializer_list<std::variant<Value, SymScalar>> arguments) const;
  Value cast(const Value& value, DType dtype) const;
  /// Casts to the compute type, such as f32 for f16, so that a composition of steps rounds only once, at its end.
  Value widen(const Value& value) const;
  Value unsqueeze(const Value& value, int64_t axis) const;
  /// The slice at one index, without that axis.
  Value select(const Value& value, int64_t axis, SymInt index) const;
  /// NumPy's `take`.
  Value gather(const Value& data, const Value& indices, int64_t axis) const;
  /// Of one or more parts. `stack` joins them along a new axis.
  Value concat(Values parts, int64_t axis) const;
  Value stack(Values parts, int64_t axis) const;
  Value reshape(const Value& value, const SymDims& shape) const;
  Value permute(const Value& value, const Dims& axes) const;
  Value slice(const Value& value, int64_t axis, SymInt start, SymInt stop, int64_t step = 1) const;
  Value broadcast(const Value& value, const SymDims& shape) const;
  /// Along `axes`, or along every axis if that is nullopt.
  Value reduce(lower::Statistic statistic, const Value& input, const std::optional<Dims>& axes, bool keepdims) const;
  /// The i64 vector 0, 1, ..., count - 1.
  Value count_to(SymInt count) const;
  /// Each element's index along `axis`, as i64, in a shape that broadcasts to `shape`.
  Value indices_along(const SymDims& shape, int axis) const;

  /// A Problem has a bounded number of inputs, so `concat` joins more parts than this as a tree.
  static constexpr std::size_t most_parts_at_once = 8;

 protected:
  enum class Importance : bool { auxiliary, main };

  virtual Value add_step(std::string_view name, const AnyOp& op, std::span<const Value> inputs,
                         std::span<const SymScalar> scalars, Importance importance) const = 0;
};

/// Adds the steps to a Builder. `settings` are for the main ones.
class GraphComposer : public Composer {
 public:
  explicit GraphComposer(Builder& builder, OpSettings settings = {})
      : builder_(builder), settings_(std::move(settings)) {}

  Builder& builder() const { return builder_; }
  Value view(const Value& base, const View& view) const final { return builder_.view(base, view); }
  Value number(const SymScalar& value, DType dtype) const final { return builder_.sizes({}, dtype, {value}); }

 protected:
  Value add_step(std::string_view name, const AnyOp& op, std::span<const Value> inputs,
                 std::span<const SymScalar> scalars, Importance importance) const final;

 private:
  Builder& builder_;
  OpSettings settings_;
};

}  // namespace baton::compose
