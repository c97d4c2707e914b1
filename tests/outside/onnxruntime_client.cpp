// A program that knows only ONNX Runtime. Usage: onnxruntime_client LIBBATON MODEL.onnx
#include <onnxruntime_cxx_api.h>

#include <iostream>

int main(int /*argc*/, char** argv) {
  const char* const path_of_libbaton = argv[1];
  Ort::Env env;
  Ort::SessionOptions options;
  env.RegisterExecutionProviderLibrary("baton", path_of_libbaton);
  for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
    if (std::string_view{device.EpName()} == "BatonExecutionProvider")
      options.AppendExecutionProvider_V2(env, {device}, Ort::KeyValuePairs{});
  }
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  {
    Ort::Session session{env, argv[2], options};
    std::vector<float> x(1024 * 1024, 1);
    const std::array<int64_t, 2> shape{1024, 1024};
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    const Ort::Value input = Ort::Value::CreateTensor(memory, x.data(), x.size(), shape.data(), shape.size());
    const std::array names{"x", "y"};
    std::cout << *session.Run({}, &names[0], &input, 1, &names[1], 1).front().GetTensorData<float>() << '\n';
  }
  env.UnregisterExecutionProviderLibrary("baton");
}
