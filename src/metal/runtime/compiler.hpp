// From source to pipelines. The system keeps compiled shaders on disk itself, so they are only cached in memory here.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/bounded_cache.hpp"
#include "core/mutex.hpp"
#include "metal/runtime/api.hpp"

namespace baton::metal {

/// The text of a file in kernels/.
std::string_view kernel_file(std::string_view name);

/// Changes with any of those files.
std::string kernels_digest();

struct BufferParameter {
  Uint size = 0;  ///< Of what it refers to.
  bool is_writable = false;
};

struct Pipeline {
  Ref state;
  Uint max_threads = 0;
  Uint simd_width = 0;
  std::map<Uint, BufferParameter> buffers;  ///< By index. Only a user's kernel has them.
  bool takes_only_buffers = true;
};

enum class Author : bool { baton, user };

class Compiler {
 public:
  explicit Compiler(Ref device) : device_(std::move(device)) {}

  /// Math is safe and precise. A user's source that does not compile throws InvalidArgument, and ours DeviceError.
  std::shared_ptr<const Pipeline> compile(const std::string& source, const std::string& entry, Author author);

  /// Whether `compile` would return at once.
  bool has(const std::string& source, const std::string& entry);

 private:
  struct Slot {
    Mutex compiling;
    std::atomic<bool> is_compiled{false};
    Pipeline pipeline;
  };

  std::shared_ptr<Slot> slot_for(const std::string& source, const std::string& entry, Author author);

  Ref device_;
  BoundedCache<Slot> slots_{1024};
};

}  // namespace baton::metal
