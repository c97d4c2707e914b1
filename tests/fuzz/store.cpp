// The input is an entry's file, what another rank hands over, and a remembered measurement that passes the checksum.
#include "core/store.hpp"

#include "baton/baton.hpp"
#include "problem/lower/product.hpp"
#include "problem/simplify.hpp"
#include "routing/tuning/autotuner.hpp"
#include "runtime/device_state.hpp"
#include "scratch.hpp"

namespace baton::fuzz {
namespace {

void read_as_file(std::string_view bytes) {
  const Store store{folder() / "files"};
  store.put("routes", "key", "value");
  saved(std::filesystem::directory_iterator{store.directory() / "v1/routes"} -> path(), bytes);
  if (const auto value = store.get("routes", "key"); value && !bytes.ends_with(*value)) std::abort();
  store.unpack(bytes);
  std::filesystem::remove_all(store.directory());
}

void read_as_measurement(std::string_view bytes) {
  const Operand square{row_major({8, 8}), DType::f32};
  const Problem problem = simplify(lower_fixed(lower::Product{}, std::array{square, square}).problem);
  DeviceState& cpu = Internal::state(Device::cpu());
  cpu.store().put("routes", cpu.store_prefix() + "\n" + Preference{}.key() + "\n" + key_of(problem), bytes);
  try {
    to_json(std::make_shared<Autotuner>(Device::cpu(), problem, Preference{.tuning = Tuning::automatic}, Logger{})
                ->explain());
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): the entry may say that every route is wrong.
  }
}

}  // namespace

void try_input(std::string_view bytes) {
  read_as_file(bytes);
  read_as_measurement(bytes);
}

}  // namespace baton::fuzz
