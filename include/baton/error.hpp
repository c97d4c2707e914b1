// The exceptions that Baton throws. Each message names the op and the real values.
#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace baton {

/// The base of all of Baton's exceptions.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A shape, axis, name, option or file that is invalid. Nothing was written.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// A dtype that the op does not take.
class InvalidType : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// A valid request that this build, device or route does not implement.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// The host or the device has too little free memory.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// A graph ran for longer than its time-out.
class TimedOut : public Error {
 public:
  using Error::Error;
};

/// A device is missing, or its driver, compiler or vendor library failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace baton
#pragma GCC visibility pop
