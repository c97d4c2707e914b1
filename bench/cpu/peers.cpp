#include "peers.hpp"

#include "backend/shared_library.hpp"
#include "core/text.hpp"
#include "cpu/system_blas.hpp"
#include "problem/cost.hpp"

namespace baton::bench {
namespace {

using cpu::SystemBlas;

/// The part of oneDNN 3's C interface that a matmul primitive needs.
class OneDnn {
 public:
  OneDnn() : library_(std::array<std::string, 1>{"libdnnl.so.3"}) {
    constexpr int cpu_engine = 1;
    constexpr unsigned in_order = 1;
    call("dnnl_engine_create", &engine_, cpu_engine, std::size_t{0});
    call("dnnl_stream_create", &stream_, engine_, in_order);
  }

  std::string version() const {
    const int* (*get)() = nullptr;
    library_.bind(get, "dnnl_version");
    return formatted("{}.{}.{}", get()[0], get()[1], get()[2]);
  }

  /// The handles live as long as the benchmark.
  Run matmul(const Workload& workload, int threads) const {
    void (*set_threads)(int) = nullptr;
    library_.bind(set_threads, "omp_set_num_threads");
    set_threads(threads);

    const Problem& problem = workload.problem();
    const std::array descriptions{describe(problem.inputs[0]), describe(problem.inputs[1]),
                                  describe(problem.outputs[0].operand)};
    Handle choice = nullptr;
    Handle primitive = nullptr;
    call("dnnl_matmul_primitive_desc_create", &choice, engine_, descriptions[0], descriptions[1], Handle{},
         descriptions[2], Handle{});
    call("dnnl_primitive_create", &primitive, choice);

    constexpr std::array source_weights_destination{1, 33, 17};
    std::vector<std::array<Argument, 3>> arguments(workload.copies());
    for (int copy = 0; copy < workload.copies(); ++copy) {
      for (int operand = 0; operand < 3; ++operand) {
        Argument& argument = arguments[copy][operand];
        argument.role = source_weights_destination[operand];
        call("dnnl_memory_create", &argument.memory, descriptions[operand], engine_, workload.data(operand, copy));
      }
    }
    int (*execute)(Handle, Handle, int, const Argument*) = nullptr;
    library_.bind(execute, "dnnl_primitive_execute");
    return [=, this](int copy) { execute(primitive, stream_, 3, arguments[copy].data()); };
  }

 private:
  using Handle = void*;

  struct Argument {
    int role;
    Handle memory;
  };

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    int (*function)(Arguments...) = nullptr;
    library_.bind(function, name);
    if (const int status = function(arguments...)) fail<DeviceError>("{} failed with status {}", name, status);
  }

  Handle describe(const Operand& operand) const {
    constexpr int f32 = 3;
    Handle description = nullptr;
    call("dnnl_memory_desc_create_with_strides", &description, 2, operand.shape.begin(), f32, operand.strides.begin());
    return description;
  }

  SharedLibrary library_;
  Handle engine_ = nullptr;
  Handle stream_ = nullptr;
};

const std::variant<OneDnn, std::string>& one_dnn() {
  static const auto found = []() -> std::variant<OneDnn, std::string> {
    try {
      return OneDnn{};
    } catch (const DeviceError& error) {
      return error.what();
    }
  }();
  return found;
}

}  // namespace

std::vector<Candidate> peers_for(const Workload& workload, int threads) {
  std::vector<Candidate> peers;
  if (const SystemBlas& blas = SystemBlas::get(); blas.status.loaded) {
    if (blas.thread_count != nullptr && blas.thread_count() != threads) {
      fail<Error>("the BLAS runs {} threads and Baton {}: set OPENBLAS_NUM_THREADS", blas.thread_count(), threads);
    }
    const ProductSize size = product_size(workload.problem());
    const bool is_transposed = workload.problem().inputs[1].strides[1] != 1;
    std::vector<const float*> weights(workload.copies());
    for (int copy = 0; copy < workload.copies(); ++copy) weights[copy] = workload.data(1, copy);
    peers.push_back({"blas", [=, sgemm = blas.sgemm, a = workload.data(0), c = workload.data(2)](int copy) {
                       sgemm(SystemBlas::row_major, SystemBlas::as_is,
                             is_transposed ? SystemBlas::transposed : SystemBlas::as_is, size.m, size.n, size.k, 1, a,
                             size.k, weights[copy], is_transposed ? size.k : size.n, 0, c, size.n);
                     }});
  }
  if (const auto* library = std::get_if<OneDnn>(&one_dnn()))
    peers.push_back({"onednn", library->matmul(workload, threads)});
  return peers;
}

Json peer_versions() {
  const auto* library = std::get_if<OneDnn>(&one_dnn());
  return {{"blas", SystemBlas::get().status.detail},
          {"onednn", library != nullptr ? library->version() : std::get<std::string>(one_dnn())}};
}

}  // namespace baton::bench
