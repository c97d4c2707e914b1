// The `baton` command, for the executable and for the Python package.
#pragma once

namespace baton::cli {

/// Takes the arguments of `main`, and returns the exit status.
int run_command(int argc, const char* const* argv);

}  // namespace baton::cli
