#include "problem/symbolic.hpp"

#include <bit>

#include "core/text.hpp"

namespace baton {
namespace {

/// Turns each part of a SymProblem into its counterpart with concrete sizes.
struct SizeSubstitution {
  const SizeOf& size_of;

  Source operator()(const SymSource& source) const { return {source.value, evaluate(source.shape, size_of)}; }
  Output operator()(const SymOutput& output) const {
    return {output.value, evaluate(output.operand, size_of), output.overwrites};
  }
  Window operator()(const SymWindow& window) const {
    const auto& [size, stride, dilation, before, after] = window;
    return {size, stride, dilation, {size_of(before[0]), size_of(before[1])}, {size_of(after[0]), size_of(after[1])}};
  }

  // The structured bindings name every member, so that a new one fails to compile here until it is copied too.
  Map operator()(const Map& map) const { return map; }
  Reduce operator()(const Reduce& reduce) const { return reduce; }
  Matmul operator()(const SymMatmul& matmul) const {
    const auto& [a, b] = matmul;
    return {(*this)(a), (*this)(b)};
  }
  Conv operator()(const SymConv& conv) const {
    const auto& [image, filter, window, image_dilation, groups] = conv;
    return {(*this)(image), (*this)(filter), (*this)(window), image_dilation, groups};
  }
  Pool operator()(const SymPool& pool) const {
    const auto& [image, window, pooling] = pool;
    return {(*this)(image), (*this)(window), pooling};
  }
  Attention operator()(const SymAttention& attention) const {
    const auto& [query, key, value, score, zeroes_masked_rows, zeroes_nan_rows] = attention;
    return {(*this)(query), (*this)(key), (*this)(value), score, zeroes_masked_rows, zeroes_nan_rows};
  }
  PrefixScan operator()(const SymPrefixScan& scan) const {
    const auto& [values, accumulation, exclusive, reverse] = scan;
    return {(*this)(values), accumulation, exclusive, reverse};
  }
  Sort operator()(const SymSort& sort) const {
    const auto& [keys, descending] = sort;
    return {(*this)(keys), descending};
  }
  Scatter operator()(const SymScatter& scatter) const {
    const auto& [data, rows, updates, slice_length, reduction] = scatter;
    return {(*this)(data), (*this)(rows), (*this)(updates), size_of(slice_length), reduction};
  }
  Recurrence operator()(const SymRecurrence& recurrence) const {
    const auto& [weights, initial, cell, forward_directions] = recurrence;
    Recurrence numbers{(*this)(weights), {}, cell, forward_directions};
    for (const SymSource& state : initial) numbers.initial.push_back((*this)(state));
    return numbers;
  }
  Chain operator()(const SymChain& chain) const {
    const auto& [leader, link, follower, seen, keeps_link] = chain;
    return {either<decltype(Chain::leader)>(leader),
            (*this)(link),
            either<decltype(Chain::follower)>(follower),
            {evaluate(seen.shape, size_of), evaluate(seen.strides, size_of)},
            keeps_link};
  }

  template <class Variant, class SymVariant>
  Variant either(const SymVariant& variant) const {
    return std::visit([&](const auto& core) { return Variant{(*this)(core)}; }, variant);
  }
};

}  // namespace

std::optional<Scalar> SymScalar::fixed() const {
  const std::optional<int64_t> word = word_.fixed();
  return word ? std::optional{from_word(*word, dtype_)} : std::nullopt;
}

int64_t SymScalar::word_of(const Scalar& number) {
  return number.dtype() == DType::f64 ? std::bit_cast<int64_t>(number.real()) : number.integer();
}

Scalar SymScalar::from_word(int64_t word, DType dtype) {
  if (dtype == DType::f64) return std::bit_cast<double>(word);
  return dtype == DType::boolean ? Scalar{word != 0} : Scalar{word};
}

Dims evaluate(const SymDims& dims, const SizeOf& size_of) {
  Dims numbers;
  for (const SymInt size : dims) numbers.push_back(size_of(size));
  return numbers;
}

Operand evaluate(const SymOperand& operand, const SizeOf& size_of) {
  return {{evaluate(operand.shape, size_of), evaluate(operand.strides, size_of)},
          operand.dtype,
          operand.alignment,
          operand.constant,
          operand.shared_by_shapes};
}

Problem evaluate(const SymProblem& problem, const SizeOf& size_of) {
  const SizeSubstitution substitute{size_of};
  Problem numbers{.kind = substitute.either<Kind>(problem.kind),
                  .shape = evaluate(problem.shape, size_of),
                  .precision = problem.precision,
                  .may_quantise_a = problem.may_quantise_a};
  numbers.inputs.reserve(problem.inputs.size());
  for (const SymOperand& input : problem.inputs) numbers.inputs.push_back(evaluate(input, size_of));
  for (const SymOutput& output : problem.outputs) numbers.outputs.push_back(substitute(output));
  return numbers;
}

Scalar evaluate(const SymScalar& scalar, const SizeOf& size_of) {
  return SymScalar::from_word(size_of(scalar.word()), scalar.dtype());
}

std::vector<Scalar> evaluate(std::span<const SymScalar> scalars, const SizeOf& size_of) {
  std::vector<Scalar> numbers;
  numbers.reserve(scalars.size());
  for (const SymScalar& scalar : scalars) numbers.push_back(evaluate(scalar, size_of));
  return numbers;
}

SymOperand symbolic(const Operand& operand) {
  return {
      {operand.shape, operand.strides}, operand.dtype, operand.alignment, operand.constant, operand.shared_by_shapes};
}

std::string key_of(const SymProblem& problem) { return key_of(evaluate(problem, code_of)); }

std::string key_of(std::span<const SymScalar> scalars) {
  std::string key;
  for (const SymScalar& scalar : scalars)
    key += formatted(" {}{}{:x}", scalar.dtype(), scalar.fixed() ? ':' : '#', code_of(scalar.word()));
  return key;
}

}  // namespace baton
