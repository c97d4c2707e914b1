// The command line's grammar and exit status.
#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>

#include "commands/commands.hpp"
#include "core/environment.hpp"

namespace {

using baton::cli::Request;
using Command = int (*)(const Request&);

/// An unset shell variable gives an empty argument, which must not be taken for the current folder.
const CLI::Validator is_a_path{[](const std::string& path) { return path.empty() ? "it is empty" : ""; }, ""};

CLI::Option* add_bytes_option(CLI::App& command, const char* name, std::int64_t& bytes, const char* help) {
  const CLI::Validator fits{
      [](const std::string& size) { return size.size() > 18 || size.starts_with('-') ? "that is no size" : ""; }, ""};
  return command.add_option(name, bytes, help)->transform(CLI::AsSizeValue{false})->check(fits);
}

void add_model_argument(CLI::App& command, Request& request) {
  // With room for more, it would swallow the value of an unknown flag, and the error would blame the model.
  command.add_option("model", request.subject, "MODEL.onnx")->required()->expected(1)->allow_extra_args(false);
}

void add_device_flag(CLI::App& command, Request& request) {
  command.add_option("--device", request.device, "cpu, cuda, cuda:N or metal. The default is the best");
}

void add_model_flags(CLI::App& command, Request& request) {
  add_device_flag(command, request);
  command.add_option("--threads", request.threads, "The most threads of a run on the CPU")->check(CLI::PositiveNumber);
  command.add_option("--precision", request.precision, "The narrowest form for f32 data: f32, tf32, bf16 or f16");
  command.add_option("--route", request.route, "own, vendor, a family or one route's name");
  command.add_option("--shape", request.shapes, "An input's shape, as NAME=1x128, or a named axis's size, as NAME=128")
      ->allow_extra_args(false);
  command
      .add_option("--input", request.inputs, "NAME=FILE.npy, or a FILE.npz of arrays by name. Other inputs are seeded")
      ->allow_extra_args(false);
  add_bytes_option(command, "--memory-limit", request.memory_limit, "Refuse a plan that takes more, as 500MB");
  command.add_option("--timeout", request.timeout, "Give a run up after this many seconds")->check(CLI::PositiveNumber);
}

void add_tuning_flag(CLI::App& command, Request& request) {
  command.add_option("--tuning", request.tuning, "auto, measure or off");
}

void refuse_flags_of_other_subjects(const CLI::App& explain, const std::string& subject) {
  const auto refuse = [&](std::initializer_list<const char*> flags, const std::string& owner) {
    for (const char* flag : flags) {
      if (explain.count(flag) > 0) throw CLI::ValidationError{flag, "it is only for " + owner};
    }
  };
  if (subject != "conv") refuse({"--stride", "--padding", "--groups"}, "conv");
  if (subject == "conv" || subject == "matmul") {
    refuse({"--shape", "--input", "--brief", "--memory-limit", "--timeout", "--threads"}, "a model");
  } else {
    refuse({"--dtype"}, "an op. A model takes --precision");
  }
}

void describe(CLI::App& app, Request& request, Command& chosen) {
  const auto add = [&](const char* name, const char* help, Command command) -> CLI::App& {
    CLI::App& sub = *app.add_subcommand(name, help)->callback([&chosen, command] { chosen = command; });
    sub.add_flag("--json", request.json, "Print JSON");
    return sub;
  };
  add("devices", "List this machine's devices, and say why a back end or library is missing", baton::cli::list_devices);

  CLI::App& info = add("info", "Show a model's inputs, outputs and operators, and what Baton lacks for it",
                       baton::cli::describe_model);
  add_model_argument(info, request);

  CLI::App& run = add("run", "Run an ONNX model and time it", baton::cli::run_model);
  add_model_argument(run, request);
  add_model_flags(run, request);
  add_tuning_flag(run, request);
  run.add_option("--output-dir", request.output_dir, "Write each output there as NAME.npy")->check(is_a_path);
  run.add_flag("--profile", request.steps, "Also time each step");
  run.add_option("--trace", request.trace, "Write those times to this file, as a Chrome trace")->check(is_a_path);
  run.add_flag("--once", request.once, "Run it once, without timing it");
  run.add_flag("--check", request.check, "Compare with the float64 reference, which is slow");
  run.add_option("--inputs", request.input_folder,
                 "Score each .npy or .npz file in this folder, or each subfolder. Ranks of mpirun share the work")
      ->check(is_a_path)
      ->needs("--output-dir")
      ->excludes("--input", "--shape", "--profile", "--trace", "--once", "--check");

  CLI::App& demo = add("demo", "Run a built-in ResNet-50 with seeded weights", baton::cli::run_demo);
  add_device_flag(demo, request);
  demo.add_option("--precision", request.precision, "f32, tf32, bf16 or f16. The default is f16 on a GPU");
  add_tuning_flag(demo, request);
  demo.add_flag("--steps", request.steps, "Also list each step of the plan");

  CLI::App& explain = add("explain", "Show each step's routes and their times", baton::cli::explain);
  explain.add_option("subject", request.subject, "MODEL.onnx | matmul MxNxK | conv NxCxHxW OxRxS")->required();
  add_model_flags(explain, request);
  add_tuning_flag(explain, request);
  explain.add_flag("--brief", request.brief, "For a model, show only the chosen routes");
  explain.add_option("--dtype", request.dtype, "For an op")->capture_default_str();
  explain.add_option("--stride", request.stride, "For conv")->capture_default_str();
  explain.add_option("--padding", request.padding, "For conv")->capture_default_str();
  explain.add_option("--groups", request.groups, "For conv")->capture_default_str();
  explain.parse_complete_callback([&] { refuse_flags_of_other_subjects(explain, request.subject.front()); });

  CLI::App& tune = add("tune", "Measure a model's routes now, and remember the winners", baton::cli::tune);
  add_model_argument(tune, request);
  add_model_flags(tune, request);

  CLI::App& check = add("check", "Hold every route on this machine against the reference", baton::cli::check);
  check.add_option("--device", request.device, "The default is each in turn");
  check.add_option("--only", request.only, "Only the cases whose names hold this text");
  check.add_option("--random", request.random_cases, "Draw this many problems, in place of the standard ones")
      ->check(CLI::Range(1, 100'000));
  check.add_option("--seed", request.seed, "That of the first drawn problem")->needs("--random");

  CLI::App& cache = add("cache", "Show, trim or clear what is remembered", baton::cli::manage_cache);
  CLI::Option* clear = cache.add_flag("--clear", request.clear, "Remove everything");
  add_bytes_option(cache, "--trim", request.trim_bytes,
                   "Remove the least recently used until this much is left, as 100MB")
      ->excludes(clear);
}

}  // namespace

int baton::cli::run_command(int argc, const char* const* argv) {
  try {
    CLI::App app{"Runs matrix and neural-network work by the fastest route that this machine has.", "baton"};
    app.set_version_flag("--version", BATON_VERSION);
    app.require_subcommand(1);
    Request request;
    Command command = nullptr;
    describe(app, request, command);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (app.get_subcommands().empty()) app.failure_message(CLI::FailureMessage::help);
      return app.exit(error) == 0 ? 0 : baton::cli::bad_usage;
    }
    // OpenBLAS starts its threads as it loads, and is only used if they are no more than Baton's.
    if (const auto threads = baton::environment("BATON_THREADS")) setenv("OPENBLAS_NUM_THREADS", threads->c_str(), 0);
    std::signal(SIGXFSZ, SIG_IGN);  // Past `ulimit -f` a write then fails, with its file's name.
    return command(request);
  } catch (const std::exception& error) {
    return baton::cli::report_failure(error);
  }
}
