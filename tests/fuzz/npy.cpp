// What can be read can be written and read again, to the same bytes.
#include "npy.hpp"

#include <cstring>

#include "baton/error.hpp"
#include "scratch.hpp"

void baton::fuzz::try_input(std::string_view bytes) {
  std::optional<Tensor> first;
  try {
    first = cli::read_npy(saved("input.npy", bytes));
  } catch (const InvalidArgument&) {
    return;
  }
  cli::write_npy(folder() / "again.npy", *first);
  const Tensor second = cli::read_npy(folder() / "again.npy");
  if (second.shape() != first->shape() || second.dtype() != first->dtype() ||
      std::memcmp(second.buffer().host(), first->buffer().host(), first->size() * size_of(first->dtype())) != 0) {
    std::abort();
  }
}
