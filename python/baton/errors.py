"""The exceptions that Baton raises. Each message names the op and the real values."""


class Error(Exception):
    """The base of all of Baton's exceptions."""


class InvalidArgument(Error, ValueError):
    """A shape, axis, name, option or file that can't be right."""


class InvalidType(InvalidArgument, TypeError):
    """A dtype that the op does not take."""


class Unsupported(Error, NotImplementedError):
    """A valid request that this build, device or route does not implement."""


class OutOfMemory(Error, MemoryError):
    """The host or the device has too little free memory."""


class TimedOut(Error, TimeoutError):
    """A graph ran for longer than its time-out, or a wait did."""


class DeviceError(Error, RuntimeError):
    """A device is missing, or its driver, compiler or vendor library failed."""
