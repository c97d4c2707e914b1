#include "cpu/routes/arithmetic.hpp"

#include "cpu/routes/routes.hpp"

namespace baton::cpu {

Arithmetic widening_arithmetic(const Machine& machine, DType dtype) {
  const DType type = held_type(dtype);
  return {type, type, type, machine.kernels->multiply(type), peak_products_per_cycle(machine, type)};
}

}  // namespace baton::cpu
