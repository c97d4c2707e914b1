#include "core/symbolic/shape_env.hpp"

#include <algorithm>
#include <exception>
#include <limits>

#include "core/text.hpp"

namespace baton {
namespace {

/// A larger product stays opaque, so that a model can't make its expressions grow exponentially.
constexpr std::size_t most_product_terms = 256;
constexpr std::size_t most_product_degree = 16;

/// Subtracting a number beyond this could overflow. ONNX writes such numbers for "to the end".
constexpr int64_t largest_subtracted = int64_t{1} << 62;

/// The polynomial's value, given each atom's. Nothing on overflow.
template <class AtomValue>
std::optional<int64_t> value_at(const Polynomial& polynomial, const AtomValue& atom_value) {
  int64_t sum = 0;
  for (const auto& [atoms, coefficient] : polynomial) {
    int64_t term = coefficient;
    for (const int atom : atoms) {
      if (__builtin_mul_overflow(term, atom_value(atom), &term)) return std::nullopt;
    }
    if (__builtin_add_overflow(sum, term, &sum)) return std::nullopt;
  }
  return sum;
}

bool can_subtract(SymInt size) {
  const int64_t number = size.fixed().value_or(0);
  return number > -largest_subtracted && number < largest_subtracted;
}

}  // namespace

ShapeEnv* ShapeEnv::of(SymInt left, SymInt right) {
  const SymNode* node = left.node_ != nullptr ? left.node_ : right.node_;
  return node != nullptr ? node->env : nullptr;
}

ShapeEnv::Identity ShapeEnv::identity_of(SymInt size) {
  return size.node_ != nullptr ? Identity{size.node_->id, 0} : Identity{-1, size.number_};
}

ShapeEnv::Key ShapeEnv::key_of(Operation operation, SymInt left, SymInt right) {
  const bool swaps = operation != Operation::less && identity_of(right) < identity_of(left);
  return {operation, identity_of(swaps ? right : left), identity_of(swaps ? left : right)};
}

Polynomial ShapeEnv::polynomial_of(SymInt size) {
  return size.node_ != nullptr ? size.node_->terms : constant_polynomial(size.number_);
}

SymNode& ShapeEnv::new_atom(std::string name) {
  const int id = static_cast<int>(nodes_.size());
  SymNode& atom = nodes_.emplace_back(SymNode{.env = this, .id = id, .terms = {{{id}, 1}}, .name = std::move(name)});
  polynomials_.emplace(atom.terms, &atom);
  return atom;
}

SymInt ShapeEnv::variable(std::string name, int64_t value, std::optional<int64_t> lower_bound, int64_t typical) {
  SymNode& atom = new_atom(name.empty() ? "?" : std::move(name));
  atom.value = value;
  atom.typical = typical;
  atom.lower_bound = lower_bound;
  ++variable_count_;
  return SymInt{&atom};
}

SymInt ShapeEnv::intern(const Polynomial& polynomial) {
  if (polynomial.empty()) return 0;
  if (polynomial.begin()->first.empty()) return polynomial.begin()->second;
  if (const auto known = polynomials_.find(polynomial); known != polynomials_.end()) return SymInt{known->second};

  const std::optional<int64_t> value = value_at(polynomial, [&](int atom) { return nodes_[atom].value; });
  if (!value && mode_ == Mode::compile) fail("a size is too large: it overflows 64 bits");
  const std::optional<int64_t> typical = value_at(polynomial, [&](int atom) { return nodes_[atom].typical; });
  const SymNode& node = nodes_.emplace_back(SymNode{.env = this,
                                                    .id = static_cast<int>(nodes_.size()),
                                                    .terms = polynomial,
                                                    .value = value.value_or(largest_subtracted),
                                                    .typical = typical.value_or(largest_subtracted)});
  polynomials_.emplace(polynomial, &node);
  return SymInt{&node};
}

SymInt ShapeEnv::resolve(SymInt size) {
  if (size.node_ == nullptr || !has_replacements_) return size;
  const SymNode& node = *size.node_;
  if (node.is_atom() && !node.replacement) return size;
  if (const auto known = resolved_.find(node.id); known != resolved_.end()) return known->second;
  if (node.replacement) return resolved_[node.id] = resolve(*node.replacement);
  SymInt sum = 0;
  for (const auto& [atoms, coefficient] : node.terms) {
    SymInt term = coefficient;
    for (const int atom : atoms) term = combine(Operation::multiply, term, resolve(SymInt{&nodes_[atom]}));
    sum = combine(Operation::add, sum, term);
  }
  return resolved_[node.id] = sum;
}

SymInt ShapeEnv::combine(Operation operation, SymInt left, SymInt right) {
  const Key key = key_of(operation, left, right);
  if (const auto known = results_.find(key); known != results_.end()) return known->second;
  const Polynomial first = polynomial_of(left);
  const Polynomial second = polynomial_of(right);
  if (operation == Operation::add) return results_[key] = intern(sum_of(first, second));

  const bool is_large = first.size() * second.size() > most_product_terms ||
                        (left.node_ != nullptr && right.node_ != nullptr &&
                         first.begin()->first.size() + second.begin()->first.size() > most_product_degree);
  const auto multiply_numbers = [](int64_t one, int64_t other) { return checked_multiply(one, other); };
  return results_[key] = is_large ? atom_for("multiply", multiply_numbers, left, right, std::nullopt)
                                  : intern(product_of(first, second));
}

SymInt ShapeEnv::add(SymInt left, SymInt right) { return combine(Operation::add, resolve(left), resolve(right)); }

SymInt ShapeEnv::multiply(SymInt left, SymInt right) {
  return combine(Operation::multiply, resolve(left), resolve(right));
}

std::optional<SymInt> ShapeEnv::divide_exactly(SymInt left, SymInt right) {
  const auto [quotient, remainder] = divide(polynomial_of(resolve(left)), polynomial_of(resolve(right)));
  return remainder.empty() ? std::optional{intern(quotient)} : std::nullopt;
}

SymInt ShapeEnv::floor_divide(SymInt left, SymInt right) {
  const Polynomial divisor = polynomial_of(resolve(right));
  const auto [quotient, remainder] = divide(polynomial_of(resolve(left)), divisor);
  if (remainder.empty()) return intern(quotient);

  const Polynomial factor = common_factor(remainder, divisor);
  const Polynomial numerator = divide(remainder, factor).first;
  const Polynomial denominator = divide(divisor, factor).first;
  const bool is_natural = lower_bound_of(numerator) >= 0 && is_known_positive(denominator);
  return add(intern(quotient), call("floor_divide", floor_div, intern(numerator), intern(denominator),
                                    is_natural ? std::optional<int64_t>{0} : std::nullopt));
}

SymInt ShapeEnv::call(const std::string& name, const SymInt::Function& function, SymInt left, SymInt right,
                      std::optional<int64_t> lower_bound) {
  return atom_for(name, function, resolve(left), resolve(right), lower_bound);
}

SymInt ShapeEnv::atom_for(const std::string& name, const SymInt::Function& function, SymInt left, SymInt right,
                          std::optional<int64_t> lower_bound) {
  if (of(left, right) == nullptr) return function(left.number_, right.number_);
  const std::tuple key{name, identity_of(left), identity_of(right)};
  if (const auto known = calls_.find(key); known != calls_.end()) return SymInt{known->second};

  const int64_t value = function(value_of(left), value_of(right));
  int64_t typical = 0;
  try {
    typical = function(typical_of(left), typical_of(right));
  } catch (const InvalidArgument&) {
    typical = largest_subtracted;  // Typical values may overflow where real ones don't.
  }
  SymNode& atom = new_atom(name);
  atom.value = value;
  atom.typical = typical;
  atom.function = function;
  atom.arguments = {left, right};
  atom.lower_bound = lower_bound;
  calls_.emplace(key, &atom);
  return SymInt{&atom};
}

/// A bound is known only if every atom, and the coefficient of every non-constant term, is non-negative.
std::optional<int64_t> ShapeEnv::lower_bound_of(const Polynomial& polynomial) const {
  for (const auto& [atoms, coefficient] : polynomial) {
    const auto is_natural = [&](int atom) { return nodes_[atom].lower_bound >= 0; };
    if (!atoms.empty() && (coefficient < 0 || !std::ranges::all_of(atoms, is_natural))) return std::nullopt;
  }
  return value_at(polynomial, [&](int atom) { return *nodes_[atom].lower_bound; });
}

bool ShapeEnv::is_known_equal(SymInt left, SymInt right) {
  left = resolve(left);
  right = resolve(right);
  if (identity_of(left) == identity_of(right)) return true;
  const auto guard = guards_.find(key_of(Operation::equal, left, right));
  return guard != guards_.end() && guard->second.answer;
}

bool ShapeEnv::guard_equal(SymInt left, SymInt right) {
  left = resolve(left);
  right = resolve(right);
  if (of(left, right) == nullptr || left.node_ == right.node_) return left.number_ == right.number_;
  if (const auto known = guards_.find(key_of(Operation::equal, left, right)); known != guards_.end())
    return known->second.answer;
  // Recording assumes that tensors are not empty. Otherwise every op would have twice the paths for each axis.
  // A remainder, though, is 0 for just those sizes that an op takes.
  const auto is_remainder = [this](SymInt size) {
    const Polynomial whole = polynomial_of(size);
    const Polynomial terms = divide(whole, common_factor(whole, {})).first;
    const auto is_its_quotient = [&](int atom) {
      const SymNode& node = nodes_[atom];
      return node.function && node.name == "floor_divide" &&
             terms == polynomial_of(node.arguments[0] % node.arguments[1]);
    };
    return std::ranges::any_of(terms,
                               [&](const auto& term) { return std::ranges::any_of(term.first, is_its_quotient); });
  };
  if (mode_ == Mode::record && (is_zero(left) || is_zero(right)) && !is_remainder(is_zero(left) ? right : left))
    return false;
  if (!can_subtract(left) || !can_subtract(right)) return decide(Operation::equal, left, right);

  Polynomial difference = difference_of(polynomial_of(left), polynomial_of(right));
  if (is_known_positive(difference) || is_known_positive(difference_of({}, difference))) return false;
  const bool is_equal = decide(Operation::equal, left, right);
  if (is_equal && mode_ == Mode::compile) learn_zero(std::move(difference));
  return is_equal;
}

bool ShapeEnv::guard_less(SymInt left, SymInt right) {
  left = resolve(left);
  right = resolve(right);
  if (of(left, right) == nullptr) return left.number_ < right.number_;
  if (const auto known = guards_.find(key_of(Operation::less, left, right)); known != guards_.end())
    return known->second.answer;
  if (can_subtract(left) && can_subtract(right)) {
    const Polynomial difference = difference_of(polynomial_of(left), polynomial_of(right));
    if (lower_bound_of(difference) >= 0) return false;
    if (is_known_positive(difference_of({}, difference))) return true;
  }
  return decide(Operation::less, left, right);
}

bool ShapeEnv::decide(Operation comparison, SymInt left, SymInt right) {
  Guard guard{comparison, left, right};
  guard.answer = guard.compare(value_of(left), value_of(right));
  if (mode_ == Mode::record) {
    if (decisions_taken_ == path_.size()) path_.push_back({guard.answer});
    guard.answer = path_[decisions_taken_++].answer;
  }
  guards_.emplace(key_of(comparison, left, right), guard);
  return guard.answer;
}

/// Solves `zero == 0` for an atom, if one occurs only as a linear term with a coefficient of 1 or -1. For example,
/// `mask_length - length` replaces one of the two by the other.
void ShapeEnv::learn_zero(Polynomial zero) {
  if (const Polynomial factor = common_factor(zero, {}); is_known_positive(factor)) zero = divide(zero, factor).first;
  for (const auto& [atoms, coefficient] : zero) {
    if (atoms.size() != 1 || (coefficient != 1 && coefficient != -1)) continue;
    const int atom = atoms.front();
    const auto has_atom = [&](const auto& term) { return std::ranges::count(term.first, atom) > 0; };
    if (std::ranges::count_if(zero, has_atom) > 1) continue;
    nodes_[atom].replacement =
        intern(difference_of(nodes_[atom].terms, product_of(zero, constant_polynomial(coefficient))));
    has_replacements_ = true;
    resolved_.clear();
    return;
  }
}

int64_t ShapeEnv::pin(SymInt size) {
  const int64_t value = value_of(size);
  if (mode_ == Mode::record) {
    has_guessed_ = true;
  } else {
    guard_equal(size, value);
  }
  return value;
}

std::optional<SizeValues> ShapeEnv::values_at(std::span<const int64_t> variables) const {
  SizeValues sizes;
  std::vector<int64_t>& values = sizes.values_;
  values.reserve(nodes_.size());
  auto next_variable = variables.begin();
  try {
    for (const SymNode& node : nodes_) {
      if (node.function) {
        values.push_back(node.function(sizes(node.arguments[0]), sizes(node.arguments[1])));
      } else if (node.is_atom()) {
        values.push_back(*next_variable++);
      } else if (const std::optional<int64_t> value = value_at(node.terms, [&](int atom) { return values[atom]; })) {
        values.push_back(*value);
      } else {
        return std::nullopt;
      }
    }
  } catch (const InvalidArgument&) {
    return std::nullopt;  // A function met arguments that a guard rules out, such as a divisor of 0.
  }
  return sizes;
}

std::optional<SizeValues> ShapeEnv::evaluate(std::span<const int64_t> variables) const {
  std::optional<SizeValues> sizes = values_at(variables);
  if (!sizes) return std::nullopt;
  for (const auto& [key, guard] : guards_) {
    if (guard.compare((*sizes)(guard.left), (*sizes)(guard.right)) != guard.answer) return std::nullopt;
  }
  return sizes;
}

std::optional<std::vector<int64_t>> ShapeEnv::with_derived_variables(std::vector<int64_t> variables) const {
  // A replacement may name a variable that was replaced later, so each round settles one more link of such a chain.
  constexpr int most_rounds = 8;
  for (int round = 0; round < most_rounds; ++round) {
    const std::optional<SizeValues> sizes = values_at(variables);
    if (!sizes) break;
    std::vector<int64_t> derived;
    bool is_in_range = true;
    for (const SymNode& node : nodes_) {
      if (!node.is_atom() || node.function) continue;
      derived.push_back((*sizes)(node.replacement.value_or(SymInt{&node})));
      is_in_range &= derived.back() >= node.lower_bound;
    }
    if (derived == variables) return is_in_range ? std::optional{derived} : std::nullopt;
    variables = std::move(derived);
  }
  return std::nullopt;
}

void ShapeEnv::for_each_path(int most_paths, const std::function<bool()>& trace) {
  std::exception_ptr first_error;
  bool has_succeeded = false;
  path_.clear();
  for (int count = 0; count < most_paths; ++count) {
    guards_.clear();
    decisions_taken_ = 0;
    has_guessed_ = false;
    try {
      if (!trace()) return;
      has_succeeded = true;
    } catch (const InvalidType&) {
      throw;  // A dtype error occurs at every size.
    } catch (const InvalidArgument&) {
      if (!first_error) first_error = std::current_exception();
    }
    // The next path differs in the last decision whose other answer has not been tried.
    while (!path_.empty() && path_.back().has_tried_other) path_.pop_back();
    if (path_.empty()) break;
    path_.back() = {!path_.back().answer, true};
  }
  if (!has_succeeded) std::rethrow_exception(first_error);
}

std::string ShapeEnv::describe(SymInt size) const {
  if (mode_ == Mode::compile || size.node_ == nullptr) return std::to_string(value_of(size));
  const SymNode& node = *size.node_;
  if (node.function)
    return formatted("{}({}, {})", node.name, describe(node.arguments[0]), describe(node.arguments[1]));
  if (node.is_atom()) return escaped(node.name);
  std::vector<std::string> terms;
  for (const auto& [atoms, coefficient] : node.terms) {
    std::vector<std::string> factors;
    if (coefficient != 1 || atoms.empty()) factors.push_back(std::to_string(coefficient));
    for (const int atom : atoms) factors.push_back(describe(SymInt{&nodes_[atom]}));
    terms.push_back(joined(factors, "*"));
  }
  return joined(terms, " + ");
}

}  // namespace baton
