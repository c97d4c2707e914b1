// An Attention whose kernel computes its queries with a Map, such as a rotary embedding. See kernels/prologue.cuh.
#include <numeric>

#include "cuda/routes/attention.hpp"
#include "problem/chain.hpp"

namespace baton::cuda {
namespace {

void write_prologue(KernelWriter& kernel) {
  const KernelSpec& attention = kernel.spec();
  const Problem& map = attention.prologue->problem;
  const int link = *plain_input(attention.problem.as<Attention>()->query);
  const DType dtype = attention.problem.inputs[link].dtype;
  const auto width = static_cast<int>(std::gcd<int64_t>(map.shape.back(), full_alignment / size_of(dtype)));
  kernel.macro("BATON_LINK", kernel.pointer({"operand", link}, dtype, attention.places[link]));
  kernel.continue_with(*attention.prologue);
  write_source(kernel, "Prologue", {map.outputs.front().value, map.shape}, {map.shape.size()}, width);
  kernel.continue_with(attention);
  kernel.code(kernel.text("#include \"prologue.cuh\"\n"));
}

/// The warp-level kernel has a prologue only in its pipeline of `cp.async`.
bool has_tiled_prologue(const Gpu& gpu, const Source& query) {
  return gpu.version >= 80 && is_16_bit(query.dtype()) &&
         query.shape.back() * size_of(query.dtype()) % full_alignment == 0;
}

}  // namespace

void write_head_addresses(KernelWriter& kernel, const Dims& query_runs, const Dims& key_runs) {
  const Attention& attention = *kernel.spec().problem.as<Attention>();
  const auto write_address = [&](const char* name, const Source& source, const Dims& runs) {
    ExprWriter heads{kernel, name, {source.shape, runs}};
    heads.address(*plain_input(source));
    heads.finish();
  };
  write_address("QuerySource", attention.query, query_runs);
  write_address("KeySource", attention.key, key_runs);
  write_address("ValueSource", attention.value, key_runs);
  if (kernel.spec().prologue != nullptr) write_prologue(kernel);
}

void offer_attention_chain(const Gpu& gpu, const Problem& chain, Candidates& candidates) {
  constexpr double prologue_seconds = 0.2e-6;
  const Problem attention = follower_of(chain);
  if (has_tiled_prologue(gpu, attention.as<Attention>()->query) && candidates.wants_family("cuda.attention"))
    offer_attention(gpu, attention, candidates);
  if (candidates.wants_family("cuda.attention_decode")) offer_attention_decode(gpu, attention, candidates);
  std::erase_if(candidates.all, [](const Candidate& candidate) { return candidate.form == Form::standby; });
  const double seconds =
      candidates.predict([&] { return prologue_seconds + streaming_seconds(gpu, leader_of(chain)) - kernel_latency; });
  for (Candidate& candidate : candidates.all) {
    candidate.seconds += seconds;
    candidate.write = [write = std::move(candidate.write)](const KernelSpec& whole) {
      const KernelSpec leader = leader_spec(whole);
      KernelSpec follower = follower_spec(whole);
      follower.prologue = &leader;
      return write(std::move(follower));
    };
  }
}

}  // namespace baton::cuda
