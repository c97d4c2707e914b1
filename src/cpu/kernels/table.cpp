#include "cpu/kernels/simd.hpp"

#define BATON_QUOTED(name) #name
#define BATON_NAME_OF(macro) BATON_QUOTED(macro)

namespace baton::cpu::BATON_ISA {

extern const Kernels kernels;

constinit const Kernels kernels{
    .name = BATON_NAME_OF(BATON_ISA),
    .vector_bytes = HWY_MAX_BYTES,
    .panel_bytes = panel_vectors * HWY_MAX_BYTES,
    .fused_multiply_add = HWY_NATIVE_FMA != 0,
    .reader = reader,
    .writer = writer,
    .accumulate = accumulate,
    .gather = gather,
    .blend = blend,
    .copy_planes = copy_planes,
    .transpose_planes = transpose_planes,
    .iota = iota,
    .add_offsets = add_offsets,
    .function = function,
    .activation = activation,
    .conversion = conversion,
    .narrowing = narrowing,
    .row_function = row_function,
    .reducer = reducer,
    .gemm = gemm,
    .window = window,
    .band_window = band_window,
    .planes_to_band = planes_to_band,
    .planar_window = planar_window,
    .pool_lines = pool_lines,
    .bf16_gemm = bf16_gemm,
    .byte_dot_gemm = byte_dot_gemm,
    .int8_gemm = int8_gemm,
    .interleave = interleave,
    .gemv = gemv,
    .tiny = tiny,
    .winograd = winograd,
    .quantised = &quantised_kernels,
};

}  // namespace baton::cpu::BATON_ISA
