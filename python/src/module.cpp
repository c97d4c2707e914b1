// The extension's entry point, and how errors, log messages and Ctrl-C cross between C++ and Python.
#include "binding.hpp"
#include "command_line.hpp"
#include "core/clock.hpp"
#include "core/interrupt.hpp"
#include "core/package_folders.hpp"

namespace baton::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* type, const Error& error) {
    PyErr_SetString(nb::module_::import_("baton.errors").attr(type).ptr(), error.what());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const PythonException& error) {
    error.restore();
  } catch (const InvalidType& error) {
    raise("InvalidType", error);
  } catch (const InvalidArgument& error) {
    raise("InvalidArgument", error);
  } catch (const Unsupported& error) {
    raise("Unsupported", error);
  } catch (const OutOfMemory& error) {
    raise("OutOfMemory", error);
  } catch (const TimedOut& error) {
    raise("TimedOut", error);
  } catch (const DeviceError& error) {
    raise("DeviceError", error);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

/// Runs Python's signal handlers. Taking the GIL may mean waiting for another thread, so this is done only once in each
/// interval.
void look_for_signals() {
  constexpr double interval = 0.1;
  thread_local double last_call = 0;
  thread_local double busy_since = 0;
  if (PyGILState_GetThisThreadState() == nullptr) return;
  const double now = now_seconds();
  if (now - std::exchange(last_call, now) > 10 * interval) busy_since = now - interval;
  if (now - busy_since < interval) return;
  busy_since = now;
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw PythonException{};
  });
}

PyObject* get_logger = nullptr;  ///< `logging.getLogger`. The reference is never released.

void log_in_python(const std::string& name, LogLevel level, std::string_view message) {
  const auto length = static_cast<Py_ssize_t>(message.size());
  const std::string method{to_string(level)};
  run_python_code([&] {
    PyObject* const logger = PyObject_CallFunction(get_logger, "s", name.c_str());
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the length.
    PyObject* const text = PyUnicode_DecodeUTF8(message.data(), length, "replace");
    const bool is_ready = logger != nullptr && text != nullptr;
    PyObject* const result = is_ready ? PyObject_CallMethod(logger, method.c_str(), "sO", "%s", text) : nullptr;
    Py_XDECREF(text);
    Py_XDECREF(logger);
    Py_XDECREF(result);
    if (result != nullptr) return;
    // A logger must not throw. If Ctrl-C came while it ran, that is raised again at the next check.
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) == 0) return PyErr_WriteUnraisable(get_logger);
    PyErr_Clear();
    PyErr_SetInterrupt();
  });
}

/// PyTorch's packages need not lie beside Baton's, as in a virtual environment over the system's.
void note_package_folders() {
  if (!package_folders().empty()) return;
  const nb::object encode = nb::module_::import_("os").attr("fsencode");
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(entry)) continue;
    std::string folder = nb::bytes{encode(entry)}.c_str();
    if (folder.starts_with('/')) package_folders().push_back(std::move(folder));
  }
}

/// Runs the `baton` command as its executable would: without Python's logging and signal handlers.
int run_command(const std::vector<nb::bytes>& words) {
  std::vector<const char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), &nb::bytes::c_str);
  const WithoutGil unlocked;
  set_logger({});
  set_interrupt_check(nullptr);
  return cli::run_command(static_cast<int>(arguments.size()), arguments.data());
}

#ifdef BATON_HAS_PROVIDER
constexpr bool has_provider = true;
#else
constexpr bool has_provider = false;
#endif

}  // namespace

Logger logger_named(const Name& name) {
  if (!name) return {};
  return [name = *name](LogLevel level, std::string_view message) {
    with_gil([&] { log_in_python(name, level, message); });
  };
}

}  // namespace baton::python

NB_MODULE(_core, module) {
  using namespace baton::python;
  nb::register_exception_translator(translate);
  nb::set_leak_warnings(false);  // Tasks in flight at exit hold their tensors.
  get_logger = nb::getattr(nb::module_::import_("logging"), "getLogger").release().ptr();
  baton::set_logger(logger_named("baton"));
  baton::set_interrupt_check(look_for_signals);
  register_interpreter_hooks();
  note_package_folders();

  module.attr("version") = BATON_VERSION;
  module.attr("has_provider") = has_provider;
  module.def("run_command", run_command);
  bind_runtime(module);
  bind_dlpack(module);
  bind_reports(module);
  bind_managers(module);
  bind_ops(module);
  bind_layers(module);
  bind_arrays(module);
  bind_graph(module);
}
