// How Baton's threads and the Python interpreter call each other, also across `fork` and at exit.
//
// Any thread may need to call a Python function or release a Python object: a task's callback, a logger, the owner of
// an imported array. There are two traps, and everything goes through this file to avoid them.
//
// - A fork holds the GIL while it waits for Baton's locks, so a thread that holds one of those must not ask for the
// GIL.
// - Once the interpreter is finalising, a thread that asks for the GIL crashes, or is killed by stack unwinding.
//
// So don't keep nanobind's std::function or python_error in C++ objects: their copies and destructors take the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "baton/error.hpp"

namespace baton::python {

namespace nb = nanobind;

using Callable = nb::typed<nb::callable, nb::ellipsis, nb::object>;

/// Releases the GIL for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* thread_;
};

auto without_gil(const auto& action) {
  const WithoutGil unlocked;
  return action();
}

/// For every call that may take long, or wait for a thread that needs the GIL.
using ReleasesGil = nb::call_guard<WithoutGil>;

/// Runs `action` with the GIL, on any thread that holds no Mutex. Once the interpreter is exiting, other threads than
/// the exiting one skip the action and get false.
bool with_gil(const std::function<void()>& action);

/// Runs calls of the C API that may execute Python code or wait for the GIL. If the interpreter kills the thread there,
/// as it does a daemon thread at exit, the thread sleeps for good instead. `calls` must not throw.
[[gnu::noinline]] void run_python_code(const std::function<void()>& calls);

/// Calls `release(object)` with the GIL, as soon as this thread holds no Mutex. At exit the object is leaked.
void release_with_gil(void (*release)(void*), void* object) noexcept;

/// Whether the exit went ahead while one of Baton's threads was still stuck in Python code.
bool has_abandoned_threads();

/// A reference that any thread may copy and destroy, without the GIL. Making one needs the GIL.
std::shared_ptr<PyObject> shared_reference(nb::handle object);

/// A Python exception on its way through C++ code, perhaps to another thread.
class PythonException : public std::exception {
 public:
  /// Takes over the interpreter's current exception. This and `restore` need the GIL.
  PythonException();
  void restore() const;
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::shared_ptr<PyObject> exception_;
  std::string message_;
};

/// A Python function that any thread may copy, call and destroy. What it raises is thrown as a PythonException.
class PythonFunction {
 public:
  explicit PythonFunction(const Callable& function) : function_(shared_reference(function)) {}

  template <class... Values>
  bool call_unless_exiting(const Values&... values) const {
    return with_gil([&] { call(nb::make_tuple(values...)); });
  }

  template <class... Values>
  void operator()(const Values&... values) const {
    if (!call_unless_exiting(values...)) throw Error{"a Python function can't be called while the interpreter exits"};
  }

 private:
  void call(const nb::tuple& arguments) const;

  std::shared_ptr<PyObject> function_;
};

/// Registers the hooks for `os.fork` and the exit.
void register_interpreter_hooks();

}  // namespace baton::python
