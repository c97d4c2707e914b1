#pragma once

#include "compose/composer.hpp"

namespace baton::compose {

/// NumPy's `einsum`, of operands that have one dtype. The result may be a view of one of them.
Value einsum(const Composer& steps, std::string_view equation, std::span<const Value> inputs,
             Precision precision = Precision::f32);

}  // namespace baton::compose
