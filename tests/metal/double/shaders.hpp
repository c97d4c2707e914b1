// Shaders on the CPU: Metal source is compiled as C++, and each of its threads runs as a fiber.
#pragma once

#include <optional>
#include <span>

#include "metal/double/objects.hpp"

namespace baton::metal::imitation {

struct Parameter {
  std::string attribute;  ///< As "buffer" or "thread_index_in_threadgroup".
  Uint index = 0;
  Uint size = 0;  ///< Of what it refers to.
  bool is_writable = false;
};

struct Kernel {
  void (*run)(void* const* arguments) = nullptr;
  std::vector<Parameter> parameters;
  std::span<std::byte> image;  ///< Its library, which holds its constants and its threadgroup arrays.
};

struct Compiled {
  std::map<std::string, Kernel> kernels;
  std::string errors;
};

Compiled compile_source(const std::string& source);

/// What clang's optimiser makes of a source, as LLVM IR with every call inlined.
std::string optimised_ir(const std::string& source);

struct Launch {
  Kernel kernel;
  std::map<Uint, std::span<std::byte>> buffers;
  Uint group_memory_bytes = 0;
  Size groups;
  Size threads;
  int simd_width = 32;
};

/// Stops at the first race, or access outside the bindings, and describes it. Otherwise it returns nothing.
std::string run_threads(const Launch& launch);

}  // namespace baton::metal::imitation
