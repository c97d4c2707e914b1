#include "metal/routes/shader.hpp"

#include <bit>

#include "core/lazy.hpp"
#include "core/text.hpp"
#include "metal/runtime/queue.hpp"

namespace baton::metal {
namespace {

// What `setBytes` takes. Sixteen loaded operands of the highest rank need fewer.
constexpr int most_words = 512;
// A grid has rows, because the threads along one of its axes are counted in 32 bits.
constexpr int64_t most_groups_in_a_row = 1024;
// Every GPU takes a binding that is aligned so.
constexpr int64_t binding_alignment = 16;
// Constant divisors save a little. Only a measurement can choose such a route anyway.
constexpr double fixed_gain = 0.95;

int64_t word_for(const Scalar& scalar, DType dtype) {
  if (!is_floating(dtype)) return wrap_to(dtype, scalar.integer());
  return std::bit_cast<std::uint32_t>(static_cast<float>(round_to(dtype, scalar.real())));
}

class ShaderLauncher final : public Launcher {
 public:
  ShaderLauncher(std::shared_ptr<const Pipeline> pipeline, Shader shader, const Problem& problem)
      : pipeline_(std::move(pipeline)), shader_(std::move(shader)) {
    shader_.source = {};
    for (const Operand& input : problem.inputs) add_operand(input);
    for (const Output& output : problem.outputs) add_operand(output.operand);
  }

  void launch(const Arguments& arguments, Queue& queue) const override {
    std::array<int64_t, most_words> words;
    std::ranges::copy(shader_.words, words.begin());
    for (const auto& [word, slot, dtype] : shader_.scalars) words[word] = word_for(arguments.scalars[slot], dtype);

    std::array<Binding, Shader::first_operand_buffer + max_operands> bindings;
    bindings[0].bytes = as_bytes(std::span{words}.first(shader_.words.size()));
    if (shader_.passes.workspace_bytes > 0) bindings[1].address = arguments.workspace;
    for (std::size_t slot = 0; slot < operands_.size(); ++slot) {
      // With negative strides, element 0 is not the first. An empty operand may lie at its buffer's very end.
      const Address origin = arguments.operands[slot];
      const int64_t first = operands_[slot].is_empty ? 0 : origin.offset + operands_[slot].first_byte;
      const int64_t bound = first - first % binding_alignment;
      bindings[Shader::first_operand_buffer + slot].address = {origin.base, bound};
      words[Shader::first_origin_word + slot] = (origin.offset - bound) / operands_[slot].element_bytes;
    }
    MetalQueue::of(queue).encode([&](Encoder& encoder) {
      for (int pass = 0; pass < std::ssize(shader_.passes.groups); ++pass) {
        words[Shader::pass_word] = pass;
        words[Shader::groups_word] = shader_.passes.groups[pass];
        dispatch(encoder, std::span{bindings}.first(Shader::first_operand_buffer + operands_.size()),
                 shader_.passes.groups[pass]);
      }
    });
  }

 private:
  struct Span {
    int64_t element_bytes;
    int64_t first_byte;
    bool is_empty;
  };

  void dispatch(Encoder& encoder, std::span<const Binding> bindings, int64_t groups) const {
    const int64_t rows = ceil_div(groups, most_groups_in_a_row);
    encoder.dispatch({*pipeline_,
                      bindings,
                      {static_cast<Uint>(ceil_div(groups, rows)), static_cast<Uint>(rows)},
                      {static_cast<Uint>(shader_.group_size)},
                      static_cast<Uint>(shader_.group_memory_bytes)});
  }

  void add_operand(const Operand& operand) {
    const int64_t element = size_of(operand.dtype);
    operands_.push_back({element, reach_of(operand).first * element, element_count(operand.shape) == 0});
  }

  std::shared_ptr<const Pipeline> pipeline_;
  Shader shader_;
  std::vector<Span> operands_;
};

Prepared prepare(Context& context, const Problem& problem, Shader shader) {
  if (shader.words.size() > most_words) fail<Unsupported>("needs {} sizes and strides", shader.words.size());
  std::shared_ptr<const Pipeline> pipeline = context.compiler.compile(shader.source, shader.entry, Author::baton);
  if (shader.group_size > pipeline->max_threads) {
    fail<Unsupported>("needs {} threads in a group, but only {} fit", shader.group_size, pipeline->max_threads);
  }
  if (shader.simd_width != 1 && shader.simd_width != pipeline->simd_width) {
    fail<Unsupported>("needs SIMD-groups of {} threads, not {}", shader.simd_width, pipeline->simd_width);
  }
  const int64_t workspace_bytes = shader.passes.workspace_bytes;
  return {std::make_shared<ShaderLauncher>(std::move(pipeline), std::move(shader), problem), workspace_bytes};
}

}  // namespace

Route route_for(const SharedContext& context, const std::shared_ptr<const Problem>& problem, const Variant& variant,
                Extents extents) {
  const bool is_fixed = extents == Extents::fixed;
  const auto write = [problem, extents, write = variant.write,
                      written = std::make_shared<Lazy<Shader>>()]() -> const Shader& {
    return written->get([&] { return write(*problem, extents); });
  };
  return {.name = formatted("{}{}", variant.name, is_fixed ? fixed_suffix : ""),
          .predicted_seconds = variant.predicted_seconds * (is_fixed ? fixed_gain : 1),
          .specialised = is_fixed,
          .is_ready =
              [context, write] {
                const Shader& shader = write();
                return context->compiler.has(shader.source, shader.entry);
              },
          .prepare = [context, problem, write] { return prepare(*context, *problem, write()); }};
}

}  // namespace baton::metal
