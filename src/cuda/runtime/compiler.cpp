#include "cuda/runtime/compiler.hpp"

#include <cuda.h>

#include <memory>
#include <vector>

#include "core/hash.hpp"
#include "core/lazy.hpp"
#include "core/log.hpp"
#include "core/store.hpp"

namespace baton::cuda {
namespace {

struct EmbeddedFile {
  const char* name;
  const char* text;
};

constexpr EmbeddedFile kernel_files[] = {
#include "cuda_kernels.inc"
};

constexpr std::string_view store_section = "kernels";

std::vector<std::string> options_for(const KernelSource& source) {
  std::vector<std::string> options{"--gpu-architecture=" + source.target, "--std=c++20",
                                   "--device-as-default-execution-space"};
  if (source.is_own) {
    // Contraction is off so that an Expr has one value wherever it is evaluated: softmax subtracts the maximum of
    // values that it computes twice. Kernels call `fma` where they mean it, and `math::divide` for an exact quotient.
    options.insert(options.end(), {"--fmad=false", "--minimal", "--prec-div=false", "--ptxas-options=--verbose"});
  } else {
    for (const std::string& folder : header_folders()) options.push_back("--include-path=" + folder);
  }

  // NVRTC's own cache starts the driver, after which the process could not fork.
  int major = 0;
  int minor = 0;
  Library<Nvrtc>::get().nvrtcVersion(&major, &minor);
  if (std::pair{major, minor} >= std::pair{12, 9}) options.emplace_back("--no-cache");
  return options;
}

std::string store_key(const KernelSource& source) {
  return formatted("{} {} {} {}\n{}", Library<Nvrtc>::status().detail, joined(options_for(source), " "),
                   kernels_digest(), source.name, source.generated);
}

template <class Size, class Read>
std::string read_text(nvrtcProgram handle, const Size& get_size, const Read& read) {
  std::size_t size = 0;
  get_size(handle, &size);
  std::string text(size, '\0');
  read(handle, text.data());
  return text;
}

}  // namespace

std::string Nvrtc::file() { return formatted("libnvrtc.so.{}", CUDA_VERSION / 1000); }

SharedLibrary Nvrtc::open() {
  // NVRTC opens its builtins by their bare name, which fails off the loader's path unless they are already open.
  const Nvrtc api{open_library(file())};
  const std::string builtins = "libnvrtc-builtins.so." + api.version();
  if (library_size(builtins)) open_library(builtins);
  return api.library;
}

std::string Nvrtc::version() const {
  int major = 0;
  int minor = 0;
  nvrtcVersion.unchecked(&major, &minor);
  return formatted("{}.{}", major, minor);
}

void Nvrtc::check(nvrtcResult status, const char* function) {
  if (status == NVRTC_SUCCESS) return;
  fail<DeviceError>("{}: {}", function, Library<Nvrtc>::get().nvrtcGetErrorString.unchecked(status));
}

Binary compile(const KernelSource& source) {
  log_message(LogLevel::debug, "compiling {} for {}", escaped(source.name), source.target);
  const Nvrtc& nvrtc = Library<Nvrtc>::get();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  if (source.is_own) {
    names = {"generated.cuh"};
    texts = {source.generated.c_str()};
    for (const EmbeddedFile& file : kernel_files) {
      names.push_back(file.name);
      texts.push_back(file.text);
    }
  }
  const std::string text = source.is_own ? formatted("#include \"{}.cu\"\n", source.name) : source.generated;
  nvrtcProgram handle = nullptr;
  nvrtc.nvrtcCreateProgram(&handle, text.c_str(), "kernel", static_cast<int>(names.size()), texts.data(), names.data());
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner{&handle,
                                                                            nvrtc.nvrtcDestroyProgram.unchecked};

  nvrtc.nvrtcAddNameExpression(handle, source.name.c_str());
  const std::vector<std::string> options = options_for(source);
  std::vector<const char*> flags(options.size());
  std::ranges::transform(options, flags.begin(), &std::string::c_str);
  const nvrtcResult status = nvrtc.nvrtcCompileProgram.unchecked(handle, static_cast<int>(flags.size()), flags.data());
  std::string log = read_text(handle, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
  std::erase(log, '\0');
  if (status != NVRTC_SUCCESS) {
    const std::string message = formatted("NVRTC {} could not compile the kernel {} for {}:\n{}", nvrtc.version(),
                                          in_quotes(source.name), source.target, log);
    if (source.is_own) throw DeviceError{message};
    throw InvalidArgument{message};
  }
  const char* symbol = nullptr;
  nvrtc.nvrtcGetLoweredName(handle, source.name.c_str(), &symbol);
  return {symbol, read_text(handle, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), std::move(log)};
}

// An entry is the symbol, a line break and the cubin.
Binary binary_of(const KernelSource& source) {
  const Store store = Store::from_environment();
  const std::string key = store_key(source);
  if (const std::optional<std::string> entry = store.get(store_section, key)) {
    const std::size_t end = entry->find('\n');
    return {entry->substr(0, end), entry->substr(end + 1)};
  }
  Binary binary = compile(source);
  store.put(store_section, key, binary.symbol + '\n' + binary.cubin);
  return binary;
}

bool is_in_store(const KernelSource& source) {
  return Store::from_environment().get(store_section, store_key(source)).has_value();
}

const std::string& kernels_digest() {
  return once([] {
    std::string all;
    for (const EmbeddedFile& file : kernel_files) all += digest(file.text);
    return digest(all);
  });
}

}  // namespace baton::cuda
