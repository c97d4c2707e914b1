// Lists what each device can do. Capabilities are values, so they compare and hash.
#include <baton/baton.hpp>
#include <iostream>
#include <unordered_set>

int main() try {
  std::unordered_set<baton::Capabilities> kinds;
  for (const baton::Device& device : baton::devices()) {
    const baton::Capabilities& can = device.capabilities();
    std::cout << device.id() << " is " << can.family << ", version " << can.family_version << "\n  " << to_string(can)
              << '\n';
    if (can.has_blas && can.has_cnn && can.has_neural_network) std::cout << "  It has all three vendor libraries.\n";
    if (can != baton::Device::best().capabilities()) std::cout << "  It differs from the best device.\n";
    kinds.insert(can);
  }
  return kinds.contains(baton::Device::cpu().capabilities()) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
