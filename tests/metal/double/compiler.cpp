// Stands in for Apple's compiler. A source must pass three checks: our rules for what Metal lacks, clang's C++ for
// OpenCL for its address spaces, and a C++14 compiler, against a <metal_stdlib> that has nothing that Apple's lacks.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>

#include "metal/double/shaders.hpp"

namespace baton::metal::imitation {
namespace {

namespace fs = std::filesystem;
using Command = std::vector<std::string>;

const Command& build_command() {
  // ThreadSanitizer's hooks make every load and store call the double, which checks it against the bindings and for
  // races. AddressSanitizer's would leave out a store that follows a load. Other undefined behaviour traps.
  static const Command command{METAL_DOUBLE_COMPILER,
                               "-x",
                               "c++",
                               "-std=gnu++14",
                               "-O1",
                               "-w",
                               "-pipe",
                               "-fPIC",
                               "-shared",
                               "-nostdlib",
                               "-nostdinc",
                               "-fno-exceptions",
                               "-fno-strict-aliasing",
                               "-fvisibility=hidden",
                               "-march=native",
                               "-fsanitize=thread,signed-integer-overflow,shift-exponent,integer-divide-by-zero",
                               "-fsanitize-undefined-trap-on-error",
                               "--param=tsan-instrument-func-entry-exit=0",
                               "-isystem",
                               METAL_DOUBLE_INCLUDE,
                               "-include",
                               "metal_stdlib"};
  return command;
}

const Command& check_command() {
  static const Command command{METAL_DOUBLE_CLANG,
                               "-x",
                               "clcpp",
                               "-cl-std=clc++2021",
                               "-target",
                               "spir64",
                               "-cl-no-stdinc",
                               "-Xclang",
                               "-cl-ext=-cl_khr_fp64,-__opencl_c_fp64",
                               "-Werror",
                               "-Wc++17-extensions",
                               "-Wno-pass-failed",
                               "-isystem",
                               METAL_DOUBLE_INCLUDE,
                               "-include",
                               "metal_stdlib"};
  return command;
}

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream{path}.rdbuf();
  return text.str();
}

/// What the command printed if it failed, and else nothing.
std::string run(Command command, const Command& more, const fs::path& log) {
  command.insert(command.end(), more.begin(), more.end());
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::string path = std::string{"PATH="} + fs::path{command.front()}.parent_path().string() + ":/usr/bin:/bin";
  std::array<char*, 2> variables{path.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
  pid_t child = 0;
  int status = posix_spawn(&child, arguments.front(), &actions, nullptr, arguments.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  if (status == 0) waitpid(child, &status, 0);
  const std::string printed = read_file(log);
  fs::remove(log);
  return status == 0 ? "" : command.front() + " failed:\n" + printed;
}

std::string replaced(const std::string& text, const char* pattern, const char* replacement) {
  return std::regex_replace(text, std::regex{pattern}, replacement);
}

template <class Visit>
void for_each_match(const std::string& text, const char* pattern, const Visit& visit) {
  const std::regex expression{pattern};
  std::for_each(std::sregex_iterator{text.begin(), text.end(), expression}, {}, visit);
}

std::string broken_rule(const std::string& code) {
  constexpr std::array<std::pair<const char*, const char*>, 6> rules{{
      {R"(\b(double|long long|goto|virtual|throw|new|delete|dynamic_cast|typeid|register)\b)", "Metal lacks this"},
      {R"(\b(vertex|fragment|ray_data|object_data|threadgroup_imageblock)\b)", "this is a keyword in Metal"},
      {R"(\[[&=]?\] ?[({])", "Metal has no lambdas"},
      {R"((struct|class) [\w<>]+ : )", "Metal has no derived classes"},
      {R"([(,;{]\s*(const )?[\w:<>]+[*&] \w+)", "a pointer or a reference needs an address space"},
      {R"(\n(static |const |constexpr )+\w+ \w+ =)", "a global needs the constant address space"},
  }};
  std::string fault;
  for (const auto& [pattern, reason] : rules) {
    for_each_match(code, pattern, [&, why = reason](const std::smatch& match) { fault = why + (": " + match.str()); });
  }
  for_each_match(code, R"(\[\[(\w+))", [&](const std::smatch& match) {
    static const std::regex known{
        "buffer|threadgroup|thread_position_in_(grid|threadgroup)|threads_per_(grid|threadgroup)|"
        "threadgroup_position_in_grid|threadgroups_per_grid|(thread|simdgroup)_index_in_threadgroup|"
        "thread_index_in_simdgroup"};
    if (!std::regex_match(match.str(1), known)) fault = "unknown attribute " + match.str(1);
  });
  return fault;
}

std::map<std::string, Kernel> kernels_in(const std::string& source) {
  std::map<std::string, Kernel> kernels;
  const std::string tail = source.substr(std::min(source.find("kernel void"), source.size()));
  for_each_match(tail, R"(kernel void (\w+)\(([^{]*)\{)", [&](const std::smatch& head) {
    std::vector<Parameter>& parameters = kernels[head.str(1)].parameters;
    for_each_match(head.str(2), R"(([^,\[]*)\[\[(\w+)(?:\((\d+)\))?\]\])", [&](const std::smatch& match) {
      static const std::regex read_only{R"(\b(const|constant)\b)"};
      parameters.push_back({.attribute = match.str(2),
                            .index = match[3].matched ? std::stoul(match.str(3)) : 0,
                            .is_writable = !std::regex_search(match.str(1), read_only)});
    });
  });
  return kernels;
}

std::string without_comments(const std::string& source) { return replaced(source, "//[^\n]*", ""); }
std::string without_attributes(const std::string& source) { return replaced(source, R"(\[\[[^\]]*\]\])", ""); }

/// Runs clang on a source without attributes, and returns its errors.
std::string run_as_opencl(const std::string& plain, const std::string& stem, Command options) {
  // OpenCL has rules of its own for kernels, so they are checked as functions, with pointers for their arrays.
  std::ofstream{stem + ".cl"} << replaced(replaced(plain, "kernel void", "void"),
                                          R"(\bthreadgroup (\w+) (\w+)\[[^;]*;)", "threadgroup $1* $2;");
  options.push_back(stem + ".cl");
  std::string errors = run(check_command(), options, stem + ".log");
  fs::remove(stem + ".cl");
  return errors;
}

std::string build(const std::string& source, const std::map<std::string, Kernel>& kernels, const fs::path& library) {
  const std::string commentless = without_comments(source);
  if (std::string fault = broken_rule(commentless); !fault.empty()) return fault;
  const std::string plain = without_attributes(commentless);
  const std::string stem = library.string() + "." + std::to_string(getpid());
  std::string errors = check_command().front().empty() ? "" : run_as_opencl(plain, stem, {"-fsyntax-only"});
  if (!errors.empty()) return errors;

  std::string code = replaced(plain, R"(\bthreadgroup (\w+ \w+\[))", "static $1");
  for (const auto& [name, kernel] : kernels) code += "\nMETAL_DOUBLE_ENTRY(" + name + ")";
  std::ofstream{stem + ".cpp"} << code;
  errors = run(build_command(), {stem + ".cpp", "-o", stem, "-lgcc"}, stem + ".log");
  fs::remove(stem + ".cpp");
  if (errors.empty()) fs::rename(stem, library);
  return errors;
}

fs::path library_for(const std::string& source) {
  static const std::string settings = [] {
    std::string text = read_file(METAL_DOUBLE_INCLUDE "/metal_stdlib") + __DATE__ __TIME__;
    return text + check_command().front();
  }();
  fs::create_directories(METAL_DOUBLE_CACHE);
  return fs::path{METAL_DOUBLE_CACHE} / (std::to_string(std::hash<std::string>{}(settings + source)) + ".so");
}

}  // namespace

std::string optimised_ir(const std::string& source) {
  const std::string stem = library_for(source).string() + "." + std::to_string(getpid());
  // Only the loops that ask for it are unrolled, so that a loop's body is one iteration of the source's.
  const std::string errors =
      run_as_opencl(without_attributes(without_comments(source)), stem,
                    {"-O2", "-fno-unroll-loops", "-fno-vectorize", "-fno-slp-vectorize", "-mllvm",
                     "-inline-threshold=1000000", "-S", "-emit-llvm", "-o", stem + ".ll"});
  require(errors.empty(), errors);
  std::string ir = read_file(stem + ".ll");
  fs::remove(stem + ".ll");
  return ir;
}

Compiled compile_source(const std::string& source) {
  Compiled compiled{kernels_in(source)};
  const fs::path path = library_for(source);
  if (!fs::exists(path)) compiled.errors = build(source, compiled.kernels, path);
  if (!compiled.errors.empty()) return compiled;

  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) return {.errors = dlerror()};
  for (auto& [name, kernel] : compiled.kernels) {
    kernel.run = reinterpret_cast<void (*)(void* const*)>(dlsym(library, ("run_" + name).c_str()));
    using Describe = Uint (*)(Uint* sizes, std::byte** image);
    std::array<Uint, 64> sizes{};
    std::array<std::byte*, 2> image{};
    const Uint count =
        reinterpret_cast<Describe>(dlsym(library, ("describe_" + name).c_str()))(sizes.data(), image.data());
    if (count != kernel.parameters.size()) return {.errors = "a parameter of " + name + " has no attribute"};
    for (Uint i = 0; i < count; ++i) kernel.parameters[i].size = sizes[i];
    kernel.image = {image[0], image[1]};
  }
  return compiled;
}

}  // namespace baton::metal::imitation
