// Benchmarks of the CPU back end, below routing and graphs. Each prints one line of JSON for each measurement.
#include <iostream>
#include <map>

#include "cpu/cpu.hpp"
#include "trial.hpp"

int main(int argc, char** argv) try {
  using namespace baton;
  const std::map<std::string_view, void (*)(const bench::Settings&)> suites{{"products", bench::run_products},
                                                                            {"layers", bench::run_layers},
                                                                            {"binds", bench::run_binds},
                                                                            {"predictions", bench::run_predictions},
                                                                            {"overheads", bench::run_overheads}};
  if (argc < 2 || argc > 3 || !suites.contains(argv[1])) {
    std::cerr << "usage: cpu_bench products|layers|binds|predictions|overheads [TEXT THAT A ROW'S NAME CONTAINS]\n";
    return 2;
  }
  const cpu::Machine machine = cpu::detect_machine();
  const auto backend = cpu::make_backend(machine);
  suites.at(argv[1])({machine, *backend, argc == 3 ? argv[2] : ""});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "cpu_bench: " << error.what() << '\n';
  return 1;
}
