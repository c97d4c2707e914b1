#include "command_line.hpp"

int main(int argc, char** argv) { return baton::cli::run_command(argc, argv); }
