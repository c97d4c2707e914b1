// It prints a product, and an error that it catches by its type.
#include <baton/baton.hpp>
#include <iostream>

int main() try {
  const std::vector<float> a{1, 2, 3};
  std::cout << baton::matmul(baton::view(a, {3}), baton::view(a, {3})).to_vector<float>().front() << '\n';
  baton::matmul(baton::view(a, {3}), baton::view(a, {2}));
  return 1;
} catch (const baton::InvalidArgument& error) {
  std::cout << error.what() << '\n';
  return 0;
}
