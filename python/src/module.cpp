// The extension's life in the interpreter: errors, logs, Ctrl-C, fork and exit.
#include <unistd.h>

#include <atomic>
#include <thread>

#include "binding.hpp"
#include "core/background.hpp"
#include "core/clock.hpp"
#include "core/critical_section.hpp"
#include "core/interrupt.hpp"

namespace baton::python {
namespace {

std::atomic<bool> is_exiting{false};
std::atomic<int> callers_in_python{0};

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* type, const Error& error) {
    PyErr_SetString(nb::module_::import_("baton.errors").attr(type).ptr(), error.what());
  };
  try {
    std::rethrow_exception(thrown);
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

/// Taking the GIL may mean waiting for another thread, so a call looks only when it has run for a while.
void look_for_signals() {
  constexpr double interval = 0.1;
  thread_local double last_call = 0;
  thread_local double busy_since = 0;
  if (PyGILState_GetThisThreadState() == nullptr) return;
  const double now = now_seconds();
  if (now - std::exchange(last_call, now) > 10 * interval) busy_since = now - interval;
  if (now - busy_since < interval) return;
  busy_since = now;
  with_python([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error{};
  });
}

void leave_python() {
  is_exiting = true;
  while (callers_in_python > 0) std::this_thread::yield();
  shut_down_background();
}

}  // namespace

void WithoutGil::take_back(PyThreadState* thread) {
  // Before 3.14, Python ends such a thread by unwinding its stack, which would abort the process at the first
  // destructor.
  struct Net {
    ~Net() {
      while (is_falling) pause();
    }
    bool is_falling = true;
  } net;
  PyEval_RestoreThread(thread);
  net.is_falling = false;
}

void with_python(const std::function<void()>& action) {
  ++callers_in_python;
  const std::shared_ptr<void> on_return{nullptr, [](void*) { --callers_in_python; }};
  if (is_exiting) return;
  const nb::gil_scoped_acquire locked;
  action();
}

Logger logger_named(const Name& name) {
  if (!name) return {};
  return [name = *name](LogLevel level, std::string_view message) {
    with_python([&] {
      try {
        nb::module_::import_("logging").attr("getLogger")(name).attr(std::string{to_string(level)}.c_str())("%s",
                                                                                                            message);
      } catch (nb::python_error& error) {
        // A logger must not throw, and Ctrl-C must not be lost for having come while it ran.
        error.matches(PyExc_KeyboardInterrupt) ? PyErr_SetInterrupt() : error.discard_as_unraisable("Baton's logger");
      }
    });
  };
}

}  // namespace baton::python

NB_MODULE(_core, module) {
  using namespace baton::python;
  nb::register_exception_translator(translate);
  nb::set_leak_warnings(false);  // Tasks in flight at exit hold their tensors.
  baton::set_logger(logger_named("baton"));
  baton::set_interrupt_check(look_for_signals);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(leave_python, ReleasesGil{}));
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function([] { baton::announce_fork(); }, ReleasesGil{}),
      nb::arg("after_in_parent") = nb::cpp_function([] { baton::withdraw_fork(); }));

  module.attr("version") = BATON_VERSION;
  bind_runtime(module);
  bind_dlpack(module);
  bind_reports(module);
  bind_managers(module);
  bind_ops(module);
  bind_graph(module);
}
