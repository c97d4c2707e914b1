// Baton's side of compare.py, in a process of its own so that no library or thread pool is shared with a peer.
//
//     model_driver FOLDER DEVICE PRECISION TUNING ROUTE
//
// It puts FOLDER/inputs/*.npy on the device, prints an empty line and waits for one. Then it runs FOLDER/model.onnx,
// writes FOLDER/baton.npy, and prints the seconds to that first answer and the bytes of the plan's constants and arena.
// For each count that it reads after that, it prints the seconds of that many runs on one line.
#include <iostream>

#include "baton/baton.hpp"
#include "core/clock.hpp"
#include "npy.hpp"

namespace {

constexpr int buffer_count = 4;

void serve(const std::filesystem::path& folder, const baton::Device& device, const baton::GraphOptions& options) {
  std::vector<baton::Tensors> inputs(buffer_count);
  for (const auto& file : std::filesystem::directory_iterator{folder / "inputs"}) {
    for (baton::Tensors& set : inputs) set.emplace(file.path().stem(), baton::cli::read_npy(file).to(device));
  }
  std::cout << '\n' << std::flush;
  std::cin.get();
  const double start = baton::now_seconds();
  const baton::Graph model = baton::load(folder / "model.onnx", device, options);
  std::vector<baton::RunOptions> outputs{{.out = model.run(inputs.front())}};
  const double first_answer = baton::now_seconds() - start;
  while (outputs.size() < buffer_count) outputs.push_back({.out = model.run(inputs[outputs.size()])});
  baton::cli::write_npy(folder / "baton.npy", outputs.back().out.at(model.outputs().front().name));
  const baton::GraphExplanation plan = model.explain(inputs.front());
  std::cout << first_answer << ' ' << plan.constant_bytes + plan.arena_bytes << '\n' << std::flush;

  for (int count = 0; std::cin >> count;) {
    std::vector<double> times;
    for (int i = 0; i < count; ++i) {
      const double before = baton::now_seconds();
      model.run(inputs[i % buffer_count], outputs[i % buffer_count]);
      times.push_back(baton::now_seconds() - before);
    }
    for (const double time : times) std::cout << time << ' ';
    std::cout << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 6) throw baton::InvalidArgument{"usage: model_driver FOLDER DEVICE PRECISION TUNING ROUTE"};
  serve(argv[1], baton::Device{argv[2]},
        {.tuning = baton::parse_tuning(argv[4]), .precision = baton::parse_precision(argv[3]), .route = argv[5]});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
