#include "common.hpp"
#include "core/clock.hpp"
#include "core/store.hpp"
#include "model_inputs.hpp"
#include "runtime/transfer_times.hpp"

namespace baton::cli {

int tune(const Request& request) {
  const Store store = Store::from_environment();
  store.require_writable();
  const Device device = device_of(request);
  GraphOptions options = graph_options_of(request);
  options.tuning = Tuning::measure;
  int measured = 0;
  options.progress = [&](int done, int total) {
    measured += done > 0 ? 1 : 0;
    draw_progress_bar(done, total, "problems");
  };
  const double start = now_seconds();
  const Graph model = load(request.subject.front(), device, options);
  const Tensors inputs = moved_to(inputs_for(model, request).tensors, device);
  model.run(inputs);
  const double tuning_seconds = now_seconds() - start;
  const double seconds = median_seconds([&] { model.run(inputs); });
  if (device != Device::cpu()) TransferTimes::calibrated(device);
  const std::string folder = store.directory().string();
  if (request.json) {
    print_json({{"model", model.name()},
                {"device", device.id()},
                {"problems_measured", measured},
                {"tuning_microseconds", tuning_seconds * 1e6},
                {"run_microseconds", seconds * 1e6},
                {"store", folder}});
  } else {
    print("Measured {} of {} on {} in {}. A run takes {}.\nThe store is {}.\n",
          counted(measured, "problem", "problems"), escaped(model.name()), device, format_seconds(tuning_seconds),
          format_seconds(seconds), in_quotes(folder));
  }
  return 0;
}

}  // namespace baton::cli
