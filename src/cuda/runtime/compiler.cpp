#include "cuda/runtime/compiler.hpp"

#include <cuda.h>

#include <memory>
#include <vector>

#include "core/hash.hpp"
#include "core/lazy.hpp"
#include "core/log.hpp"
#include "core/store.hpp"
#include "cuda/runtime/driver.hpp"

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
  const std::string_view target = source.target;
  std::vector<std::string> options{formatted("--gpu-architecture={}", target.substr(0, target.find(' '))),
                                   "--std=c++20", "--device-as-default-execution-space"};
  // The assembler checks the PTX against the imitated architecture, and makes code for the real one. The driver would
  // do the same with the PTX, but its result would not be in the store.
  if (const std::size_t space = target.rfind(' '); space != std::string_view::npos)
    options.push_back(formatted("--ptxas-options=--gpu-name={}", target.substr(space + 1)));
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

SharedLibrary Nvrtc::open_file(const std::string& file) {
  const Nvrtc api{open_library(file)};
  int major = 0;
  int minor = 0;
  api.nvrtcVersion.unchecked(&major, &minor);
  if ((major * 1000) + (minor * 10) < oldest_cuda) fail<DeviceError>("NVRTC {} is older than 12.4", api.version());

  // NVRTC opens its builtins by their bare name, which fails off the loader's path unless they are already open.
  const std::string builtins = "libnvrtc-builtins.so." + api.version();
  if (library_size(builtins)) open_library(builtins);
  return api.library;
}

SharedLibrary Nvrtc::open() {
  try {
    return open_first(ranked_files("libnvrtc", usable_majors()), open_file);
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}. Install it with: pip install 'baton-compute[cuda{}]'", error.what(),
                      usable_majors().front());
  }
}

int Nvrtc::newest_architecture(int version) const {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtcGetSupportedArchs(known.data());
  std::erase_if(known, [&](int one) { return one > version; });
  return known.empty() ? 0 : std::ranges::max(known);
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
  const CriticalSection section;  // The process must neither fork nor exit while a thread is inside NVRTC.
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
  std::string image = source.target.starts_with("compute_")
                          ? read_text(handle, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
                          : read_text(handle, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN);
  return {symbol, std::move(image), std::move(log)};
}

// An entry of the store is the symbol, a line break and the image.
std::optional<Binary> stored_binary(const KernelSource& source) {
  const std::optional<std::string> entry = Store::from_environment().get(store_section, store_key(source));
  if (!entry) return std::nullopt;
  const std::size_t end = entry->find('\n');
  return Binary{entry->substr(0, end), entry->substr(end + 1)};
}

Binary binary_of(const KernelSource& source) {
  if (std::optional<Binary> stored = stored_binary(source)) return std::move(*stored);
  Binary binary = compile(source);
  Store::from_environment().put(store_section, store_key(source), binary.symbol + '\n' + binary.image);
  return binary;
}

const std::string& kernels_digest() {
  return once([] {
    std::string all;
    for (const EmbeddedFile& file : kernel_files) all += digest(file.text);
    return digest(all);
  });
}

}  // namespace baton::cuda
