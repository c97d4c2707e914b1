#include "metal/runtime/compiler.hpp"

#include "core/log.hpp"
#include "metal/runtime/foundation.hpp"

namespace baton::metal {
namespace {

struct File {
  std::string_view name;
  std::string_view text;
};

constexpr auto files = std::to_array<File>({
#include "metal_kernels.inc"
});

/// Metal's default follows the SDK that the program was linked with, which for a Python interpreter may predate
/// `bfloat`.
Uint newest_language() {
  constexpr std::array<std::pair<int, Uint>, 3> since_macos{
      {{26, api::language_4_0}, {15, api::language_3_2}, {14, api::language_3_1}}};
  for (const auto& [macos, language] : since_macos) {
    if (is_macos_at_least(macos)) return language;
  }
  return api::language_3_0;
}

Ref options_for(Author author) {
  Ref options = api::new_compile_options();
  // A user may want the newest language. Ours is pinned, so that a new macOS reads it as the old one did.
  api::set_language_version(options, author == Author::baton ? api::language_2_4 : newest_language());
  if (is_macos_at_least(api::set_math_mode.since)) {
    api::set_math_mode(options, api::math_mode_safe);
    api::set_math_functions(options, api::math_functions_precise);
  } else {
    api::set_fast_math(options, false);
  }
  return options;
}

[[noreturn]] void reject(Author author, const std::string& entry, const std::string& reason) {
  if (author == Author::user) fail("kernel {}: {}", in_quotes(entry), reason);
  fail<DeviceError>("Metal rejected the shader {}: {}", entry, reason);
}

Pipeline build(Id device, const std::string& source, const std::string& entry, Author author) {
  log_message(LogLevel::debug, "compiling {} for Metal", escaped(entry));
  const AutoreleasePool pool;
  // A library that compiled may still come with an error, which then holds warnings.
  Id error = nullptr;
  const Ref library = api::new_library(device, ns_string(source), options_for(author), &error);
  if (library == nullptr) reject(author, entry, reason_of(error));
  const Ref function = api::new_function(library, ns_string(entry));
  if (function == nullptr || api::function_type(function) != api::function_is_kernel) {
    reject(author, entry, "the source has no kernel of that name");
  }

  Id reflection = nullptr;
  Pipeline pipeline{api::new_pipeline(device, function, api::reflect_bindings, &reflection, &error)};
  if (pipeline.state == nullptr) reject(author, entry, reason_of(error));
  pipeline.max_threads = api::max_threads(pipeline.state);
  pipeline.simd_width = api::simd_width(pipeline.state);
  if (author == Author::baton) return pipeline;

  for (Id binding : items_of(api::bindings(reflection))) {
    if (api::binding_type(binding) == api::binding_is_buffer) {
      pipeline.buffers[api::binding_index(binding)] = {api::binding_data_size(binding),
                                                       api::binding_access(binding) != api::access_read_only};
    } else {
      pipeline.takes_only_buffers = false;
    }
  }
  return pipeline;
}

}  // namespace

std::string_view kernel_file(std::string_view name) {
  const auto* const file = std::ranges::find(files, name, &File::name);
  if (file == files.end()) fail<DeviceError>("there is no shader file {}", name);
  return file->text;
}

std::string kernels_digest() {
  std::string all;
  for (const File& file : files) all += file.text;
  return digest(all);
}

std::shared_ptr<Compiler::Slot> Compiler::slot_for(const std::string& source, const std::string& entry, Author author) {
  const std::string key = formatted("{} {} {}", digest(source), author == Author::user, entry);
  return slots_.get(key, [] { return std::make_shared<Slot>(); });
}

std::shared_ptr<const Pipeline> Compiler::compile(const std::string& source, const std::string& entry, Author author) {
  const std::shared_ptr<Slot> slot = slot_for(source, entry, author);
  const std::scoped_lock lock{slot->compiling};
  if (!slot->is_compiled) slot->pipeline = build(device_, source, entry, author);
  slot->is_compiled = true;
  return {slot, &slot->pipeline};
}

bool Compiler::has(const std::string& source, const std::string& entry) {
  return slot_for(source, entry, Author::baton)->is_compiled;
}

}  // namespace baton::metal
