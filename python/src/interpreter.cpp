#include "interpreter.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "core/background.hpp"
#include "core/critical_section.hpp"

namespace baton::python {
namespace {

std::atomic<bool> is_exiting{false};
thread_local bool is_exiting_thread = false;
std::atomic<bool> has_run_exit_functions{false};
std::atomic<bool> has_abandoned{false};

/// Calls of `with_gil` that are under way, in the process and on this thread.
std::atomic<int> calls_into_python{0};
thread_local int own_calls_into_python = 0;

struct CountedCall {
  CountedCall() {
    ++calls_into_python;
    ++own_calls_into_python;
  }
  CountedCall(const CountedCall&) = delete;
  CountedCall& operator=(const CountedCall&) = delete;
  ~CountedCall() {
    --own_calls_into_python;
    --calls_into_python;
  }
};

class WithGil {
 public:
  WithGil() {
    run_python_code([&] { state_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

/// Stops new calls into Python, and lets those under way finish. One that is blocked must not hang the exit, so after a
/// grace period it is left behind like a daemon thread.
void leave_interpreter() {
  constexpr std::chrono::seconds grace_period{2};
  const WithoutGil unlocked;
  is_exiting_thread = true;
  is_exiting = true;
  shut_down_background();
  const auto deadline = std::chrono::steady_clock::now() + grace_period;
  while (calls_into_python > own_calls_into_python && !has_abandoned) {
    std::this_thread::sleep_for(std::chrono::microseconds{200});
    has_abandoned = std::chrono::steady_clock::now() > deadline;
  }
}

/// Other `atexit` functions may still use Baton, whenever they were registered. The module drops its arguments only
/// after it has called them all, so the work is done by an argument's destructor. `atexit._clear` drops them too,
/// without calling anything, which is why the function sets a flag.
void leave_interpreter_after_exit_functions() {
  const nb::capsule last{&is_exiting, [](void*) noexcept {
                           if (has_run_exit_functions) leave_interpreter();
                         }};
  const nb::object note_exit = nb::cpp_function([](nb::handle) { has_run_exit_functions = true; });
  nb::module_::import_("atexit").attr("register")(note_exit, last);
}

}  // namespace

void run_python_code(const std::function<void()>& calls) {
  // Before 3.14, Python kills a thread with pthread_exit, whose unwinding would abort at the first noexcept frame.
  struct SleepIfUnwound {
    ~SleepIfUnwound() {
      while (!has_returned) pause();
    }
    bool has_returned = false;
  } guard;
  calls();
  guard.has_returned = true;
}

WithoutGil::~WithoutGil() {
  run_python_code([this] { PyEval_RestoreThread(thread_); });
}

bool with_gil(const std::function<void()>& action) {
  const CountedCall counted;
  if (is_exiting && !(is_exiting_thread && PyGILState_GetThisThreadState() != nullptr)) return false;
  const WithGil locked;
  action();
  return true;
}

void release_with_gil(void (*release)(void*), void* object) noexcept {
  try {
    run_outside_locks([release, object] {
      const std::function<void()> call = [&] { release(object); };
      with_gil([&] { run_python_code(call); });
    });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the object is leaked.
  }
}

bool has_abandoned_threads() { return has_abandoned; }

std::shared_ptr<PyObject> shared_reference(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            release_with_gil([](void* dropped) { Py_DECREF(static_cast<PyObject*>(dropped)); }, held);
          }};
}

PythonException::PythonException() {
  const nb::python_error error;
  exception_ = shared_reference(error.value());
  message_ = error.what();
}

void PythonException::restore() const {
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception_.get())), exception_.get());
}

void PythonFunction::call(const nb::tuple& arguments) const {
  bool has_raised = false;
  run_python_code([&] {
    PyObject* const result = PyObject_CallObject(function_.get(), arguments.ptr());
    has_raised = result == nullptr;
    Py_XDECREF(result);
  });
  if (has_raised) throw PythonException{};
}

void register_interpreter_hooks() {
  leave_interpreter_after_exit_functions();
  Py_AtExit(stop_other_threads);
  // `fork` itself waits for the running background job, but with the GIL and the C library's own fork lock held.
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function([] { announce_fork(); }, ReleasesGil{}),
      nb::arg("after_in_parent") = nb::cpp_function([] { withdraw_fork(); }),
      nb::arg("after_in_child") = nb::cpp_function([] { calls_into_python = own_calls_into_python; }));
}

}  // namespace baton::python
