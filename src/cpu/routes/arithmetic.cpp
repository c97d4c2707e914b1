#include "cpu/routes/arithmetic.hpp"

namespace baton::cpu {

Arithmetic widening_arithmetic(const Machine& machine, DType dtype) {
  const DType type = held_type(dtype);
  const double vectors = is_floating(type) ? machine.multiply_adds_per_cycle : 0.25;
  return {type, type, type, machine.kernels->gemm(type), vectors * static_cast<double>(machine.kernels->lanes(type))};
}

std::optional<Arithmetic> narrow_arithmetic(const Machine& machine, DType a, DType b, Precision precision) {
  using enum DType;
  const auto lanes = static_cast<double>(machine.kernels->lanes(f32));
  Arithmetic narrow;
  if (a == bf16 || (a == f32 && precision == Precision::bf16)) {
    narrow = {bf16, bf16, f32, machine.kernels->bf16_gemm(machine.kernels->bf16_dots),
              lanes * machine.bf16_dots_per_cycle};
  } else if (a == u8 || a == i8) {
    narrow = {a, b, i32, machine.kernels->byte_dot_gemm(machine.kernels->byte_dots, a, b),
              lanes * machine.multiply_adds_per_cycle};
  }
  if (narrow.multiply == nullptr && (a == u8 || a == i8)) {
    // Two multiplications and two additions for each word, and B's share of the widening.
    narrow = {a, b, i32, machine.kernels->int8_gemm(a, b), lanes * machine.multiply_adds_per_cycle / 2.25};
  }
  return narrow.multiply != nullptr ? std::optional{narrow} : std::nullopt;
}

std::optional<Arithmetic> narrow_arithmetic(const Machine& machine, const Problem& problem) {
  const std::vector<const Source*> sources = sources_of(problem);
  const std::optional<Arithmetic> narrow =
      narrow_arithmetic(machine, sources.front()->dtype(), sources.back()->dtype(), problem.precision);
  // A word can't hold channels of two groups.
  const auto* conv = problem.as<Conv>();
  const bool splits_words =
      narrow && conv != nullptr && conv->groups > 1 && conv->filter.shape.back() % narrow->group() != 0;
  return splits_words ? std::nullopt : narrow;
}

Arithmetic fastest_arithmetic(const Machine& machine, const Problem& problem) {
  const Arithmetic widening = widening_arithmetic(machine, result_type(problem));
  const std::optional<Arithmetic> narrow = narrow_arithmetic(machine, problem);
  return narrow && narrow->words_per_cycle * narrow->group() >= widening.words_per_cycle ? *narrow : widening;
}

std::optional<DType> activation_codes(const Kernels& kernels) {
  const auto is_native = [&](DType a) { return kernels.byte_dot_gemm(kernels.byte_dots, a, DType::i8) != nullptr; };
  if (is_native(DType::i8) == is_native(DType::u8)) return std::nullopt;
  return is_native(DType::u8) ? DType::u8 : DType::i8;
}

double peak_products_per_cycle(const Machine& machine, DType dtype) {
  const double widened = widening_arithmetic(machine, dtype).words_per_cycle;
  const bool is_byte = dtype == DType::i8 || dtype == DType::u8;
  const DType a = is_byte ? activation_codes(*machine.kernels).value_or(dtype) : dtype;
  const auto narrow = narrow_arithmetic(machine, a, DType::i8, Precision::f32);
  return narrow ? std::max(widened, narrow->words_per_cycle * narrow->group()) : widened;
}

}  // namespace baton::cpu
