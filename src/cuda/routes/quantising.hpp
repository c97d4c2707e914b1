// Peephole rewrites that make quantising cheap.
//
// An integer product's epilogue runs for every element, and a conversion between a float and an integer has a quarter
// of the rate of an addition. Written plainly, a residual layer has four of them for each element, and takes longer
// than its product. So rounding becomes two additions, a byte becomes a float through its bits, and one instruction
// saturates and packs two codes. All of that gives the same bits.
#pragma once

#include "problem/expr.hpp"

namespace baton::cuda {

/// Rewrites the listing's quantising and its casts of bytes. `functions` gets the names that `print` must call. A
/// `read` of a byte may then have dtype f32.
void simplify_quantising(Listing& listing, std::vector<std::string_view>& functions);

/// If root `number` of a simplified listing is stored as `dtype` and is quantised to that, this leaves the rounding and
/// clamping to `Pack::saturated`, and returns true. The root is then in f32.
bool leave_saturating_to_store(Listing& listing, std::vector<std::string_view>& functions, int number, DType dtype);

/// About how many of the listing's instructions cost nothing once it is simplified, for cost models.
int quantising_savings(const Listing& listing);

}  // namespace baton::cuda
