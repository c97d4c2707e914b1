// Sixteen threads use one device at once: mixed shapes, cancellations and rebuilds. Every result is checked, and the
// memory of the host and of the device must stay flat once it is warm.
//
//     soak DEVICE SECONDS
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <random>
#include <thread>

#include "baton/baton.hpp"
#include "core/text.hpp"

namespace baton {
namespace {

constexpr int thread_count = 16;
constexpr int64_t width = 64;

/// A shorter run checks only the results, because tuning is still allocating when it ends.
constexpr double least_seconds_for_memory = 60;

void expect_all(const Tensor& result, double expected, std::string_view what) {
  for (const float value : result.to_vector<float>()) {
    if (!(std::abs(value - expected) <= 2e-3 * std::abs(expected)))
      fail<Error>("{} of {} gives {}, not {}", what, result.shape(), value, expected);
  }
}

/// `relu(x @ w) + x`, where all of w is `weight`.
Graph layer_of(const Device& device, double weight, DType dtype) {
  Graph graph{"layer", device};
  const Tensor x = graph.input("x", {"rows", width}, dtype);
  graph.output("y", relu(matmul(x, graph.constant(Tensor::full({width, width}, weight, dtype)))) + x);
  graph.build();
  return graph;
}

struct Shared {
  Device device;
  Orchestrator orchestrator{device};
  Graph layer = layer_of(device, 1, DType::f16);
  std::atomic<int64_t> results{0};
  std::atomic<int64_t> cancelled{0};
  std::atomic<bool> is_over{false};
};

class Client {
 public:
  Client(Shared& shared, int seed) : shared_(shared), device_(shared.device), random_(seed) {}

  void run() {
    static constexpr std::array works{&Client::multiply,         &Client::multiply_on_host, &Client::convolve,
                                      &Client::run_shared_graph, &Client::cancel_midway,    &Client::rebuild};
    for (; !shared_.is_over; ++shared_.results) (this->*works[random_() % works.size()])();
  }

 private:
  /// Values are random, so that a stale result, or another thread's, fails the check.
  double value() { return 1 + static_cast<double>(random_() % 7); }
  int64_t size() { return std::array<int64_t, 6>{1, 7, 32, 65, 128, 200}[random_() % 6]; }
  DType dtype() { return random_() % 2 == 0 ? DType::f32 : DType::f16; }
  Tensor full(const Dims& shape, double all, DType type = DType::f32) {
    return Tensor::full(shape, all, type, device_);
  }

  void multiply() {
    const auto [m, n, k] = std::array{size(), size(), size()};
    const auto [a, type] = std::pair{value(), dtype()};
    const Tensor product = matmul(full({m, k}, a, type), full({k, n}, 2, type), {}, {.stream = stream_});
    expect_all(product, 2 * a * static_cast<double>(k), "a product");
  }

  void multiply_on_host() {
    const auto [n, k] = std::array{size(), size()};
    const double a = value();
    const Tensor c = Tensor::full({n, n}, 1, DType::f32);
    const Tensor factor = Tensor::full({n, k}, a, DType::f32);
    shared_.orchestrator.matmul(factor, factor, c, {.transpose_b = true, .beta = 1});
    expect_all(c, (a * a * static_cast<double>(k)) + 1, "a product of host data");
  }

  void convolve() {
    const auto [channels, side] = std::array{size(), 3 + (size() % 16)};
    const double a = value();
    const Tensor pixels = conv2d(full({1, channels, side, side}, a), full({16, channels, 3, 3}, 1));
    expect_all(max_pool2d(pixels, 1), 9 * a * static_cast<double>(channels), "a convolution");
  }

  void run_shared_graph() {
    const double x = value();
    const Tensors inputs{{"x", full({size(), width}, x, DType::f16)}};
    const Tensors outputs = random_() % 2 == 0 ? shared_.layer.run(inputs, {.stream = stream_})
                                               : shared_.layer.run_async(inputs).wait().outputs;
    expect_all(outputs.at("y"), (width + 1) * x, "the shared graph");
  }

  void cancel_midway() {
    constexpr int calls = 24;
    const Tensor count = full({256}, 1);
    Graph graph{"counter", device_};
    add(graph.tensor(count), 1, {.out = count});
    graph.build();
    const CancelToken token;
    std::vector<Task> tasks;
    tasks.reserve(calls);
    while (tasks.size() < calls) tasks.push_back(graph.run_async({}, {}, token));
    tasks[random_() % calls].wait();
    token.cancel();
    const auto dropped = std::ranges::count_if(tasks, [](const Task& task) { return task.wait().cancelled; });
    shared_.cancelled += dropped;
    expect_all(count, static_cast<double>(1 + calls - dropped), "a count of the runs that were not cancelled");
  }

  void rebuild() {
    const auto [x, weight] = std::array{value(), value()};
    Graph graph = layer_of(device_, weight, DType::f32);
    const Tensors inputs{{"x", full({size(), width}, x)}};
    expect_all(graph.run(inputs).at("y"), ((width * weight) + 1) * x, "a new graph");
    graph.output("z", graph.constant(full({3}, x)) + 1);
    graph.build();
    expect_all(graph.run(inputs).at("z"), x + 1, "an edited graph");
  }

  Shared& shared_;
  Device device_;
  Stream stream_{device_};
  std::mt19937 random_;
};

/// The first number that a shell command prints. The system's tools do the measuring, so the driver's memory is
/// included.
int64_t number_from(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are this file's own.
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe{popen(command.c_str(), "r"), pclose};
  char line[64];
  if (!pipe || std::fgets(line, sizeof line, pipe.get()) == nullptr)
    fail<Error>("{} gave no number", in_quotes(command));
  return std::stoll(line);
}

struct Gauge {
  std::string name;
  std::function<int64_t()> read;
  std::vector<int64_t> bytes;

  /// The first third is the warm-up.
  bool is_flat() const {
    const auto third = std::ssize(bytes) / 3;
    const int64_t warm = *std::max_element(bytes.begin() + third, bytes.end() - third);
    const int64_t last = *std::max_element(bytes.end() - third, bytes.end());
    std::puts(formatted("{}: at most {} in the second third, and {} in the last", name, format_bytes(warm),
                        format_bytes(last))
                  .c_str());
    return last <= warm + (warm / 50) + (4 << 20);
  }
};

std::vector<Gauge> gauges_for(const Device& device) {
  std::vector<Gauge> gauges{{"host memory", [] { return number_from(formatted("ps -o rss= -p {}", getpid())) << 10; }}};
  if (device.id().starts_with("cuda:")) {
    const std::string query = "nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits --id=";
    gauges.push_back({"device memory", [=] { return number_from(query + device.id().substr(5)) << 20; }});
  }
  return gauges;
}

bool soak(const Device& device, double seconds) {
  constexpr int samples = 30;
  Shared shared{device};
  std::vector<Gauge> gauges = seconds >= least_seconds_for_memory ? gauges_for(device) : std::vector<Gauge>{};
  std::vector<std::future<void>> clients;
  const std::shared_ptr<void> stop{nullptr, [&](void*) { shared.is_over = true; }};
  clients.reserve(thread_count);
  for (int seed = 0; seed < thread_count; ++seed)
    clients.push_back(std::async(std::launch::async, [&, seed] { Client{shared, seed}.run(); }));
  for (int sample = 0; sample < samples; ++sample) {
    std::this_thread::sleep_for(std::chrono::duration<double>{seconds / samples});
    for (Gauge& gauge : gauges) gauge.bytes.push_back(gauge.read());
  }
  shared.is_over = true;
  for (std::future<void>& client : clients) client.get();
  std::puts(formatted("{}: {} results were right, and {} runs were cancelled", device, shared.results.load(),
                      shared.cancelled.load())
                .c_str());
  return std::ranges::count_if(gauges, &Gauge::is_flat) == std::ssize(gauges);
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) try {
  if (argc != 3) throw baton::InvalidArgument{"usage: soak DEVICE SECONDS"};
  if (!baton::soak(baton::Device{argv[1]}, std::stod(argv[2]))) throw baton::Error{"memory keeps growing"};
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "soak: %s\n", error.what());
  return 1;
}
