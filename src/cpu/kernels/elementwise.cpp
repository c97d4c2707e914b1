// The functions of an Expr, each as a loop over a tile. One that has no vector form here calls the scalar definition in
// problem/primitives.hpp for each element.
#include "cpu/kernels/math.hpp"
#include "problem/primitives.hpp"

// It must follow highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

using Boolean = std::int32_t;

/// The loop of a function of elements, which the compiler vectorises.
template <auto scalar>
struct Each;

template <class Out, class... In, Out (*scalar)(In...)>
struct Each<scalar> {
  static HWY_INLINE void one_chunk(Out* out, const In*... in) {
    BATON_VECTORISED
    for (int lane = 0; lane < chunk; ++lane) out[lane] = scalar(in[lane]...);
  }

  template <std::size_t... place>
  static HWY_INLINE void all_chunks(const ElementwiseArgs& call, std::index_sequence<place...> /*places*/) {
    const TileValue in[] = {call.arguments[place]...};
    Out* const out = as<Out>(call.out);
    for (int64_t done = 0, count = call.count; done < count; done += chunk) {
      one_chunk(out + done, as<In>(in[place].data) + (done & in[place].mask)...);
    }
  }

  static HWY_INLINE void run(const ElementwiseArgs& call) { all_chunks(call, std::index_sequence_for<In...>{}); }
};

template <auto scalar>
constexpr ElementwiseKernel each = each_row<Each<scalar>::run>;

/// The loop of a unary function of vectors. It can ignore the mask: a broadcast argument means a call of one chunk.
template <class T, Vector<T> (*vector)(Vector<T>)>
HWY_INLINE void run_vectors(const ElementwiseArgs& call) {
  const Full<T> whole;
  const T* const in = as<T>(call.arguments[0].data);
  T* const out = as<T>(call.out);
  for (int64_t done = 0, count = call.count; done < count; done += lanes<T>) {
    whole.store(vector(whole.load(in + done)), out + done);
  }
}

template <class T, Vector<T> (*vector)(Vector<T>)>
constexpr ElementwiseKernel each_vector = each_row<run_vectors<T, vector>>;

/// Erf, GELU, or `x * (erf(x / a) + b)`, as the steps before and after the erf.
template <Activation kind>
struct AroundErf {
  std::array<TileValue, 3> arguments;

  HWY_INLINE Floats argument(int place, int64_t at) const {
    return Full<float>{}.load(as<float>(arguments[place].data) + (at & arguments[place].mask));
  }

  HWY_INLINE Floats before(int64_t at) const {
    const Floats x = argument(0, at);
    if (kind == Activation::gelu) return hn::Mul(x, splat<float>(std::numbers::sqrt2 / 2));
    return kind == Activation::erf_gate ? hn::Div(x, argument(1, at)) : x;
  }

  HWY_INLINE Floats after(Floats erf, int64_t at) const {
    if (kind == Activation::gelu) return hn::Mul(argument(0, at), hn::MulAdd(erf, splat(0.5F), splat(0.5F)));
    return kind == Activation::erf_gate ? hn::Mul(argument(0, at), hn::Add(erf, argument(2, at))) : erf;
  }
};

template <Activation kind>
HWY_INLINE void run_erf(const ElementwiseArgs& call) {
  const Full<float> full;
  const AroundErf<kind> steps{call.arguments};
  float* const out = as<float>(call.out);
#if HWY_MAX_BYTES == 64
  for (int64_t at = 0, count = call.count; at < count; at += lanes<float>)
    full.store(steps.after(vector_erf(steps.before(at)), at), out + at);
#else
  // One erf is so long a chain of dependent instructions that a core can overlap only a few of them. Running it in two
  // halves, each over a batch of vectors, is nearly twice as fast.
  constexpr int64_t batch = 16 * lanes<float>;
  for (int64_t first = 0, count = call.count; first < count; first += batch) {
    const int64_t end = std::min(first + batch, count);
    alignas(cache_line) float exponents[batch];
    for (int64_t at = first; at < end; at += lanes<float>)
      full.store(erf_exponent(steps.before(at)), exponents + (at - first));
    for (int64_t at = first; at < end; at += lanes<float>)
      full.store(steps.after(erf_from_exponent(full.load(exponents + (at - first))), at), out + at);
  }
#endif
}

template <class T>
HWY_NOINLINE void by_definition(const ElementwiseArgs& call) {
  const Primitive& definition = primitive(call.op);
  const TileValue x = call.arguments[0];
  const TileValue y = call.arguments[definition.arity - 1];
  for (int64_t place = 0; place < call.count; ++place) {
    const T left = as<T>(x.data)[place & x.mask];
    const T right = as<T>(y.data)[place & y.mask];
    if constexpr (std::is_floating_point_v<T>) {
      as<T>(call.out)[place] = static_cast<T>(definition.real(left, right));
    } else {
      as<T>(call.out)[place] = static_cast<T>(definition.integer(left, right));
    }
  }
}

/// Quotients rounded toward zero, and their remainders. One division in f64 gives them exactly for f32 whose quotient
/// is below 2^28, and for integers of 31 bits. A chunk with any other element takes the scalar definition.
template <class T, Op op>
HWY_INLINE void run_division(const ElementwiseArgs& call) {
  constexpr double largest_quotient = std::is_integral_v<T> ? 0x1p31 : 0x1p28;
  constexpr double largest_operand = std::is_integral_v<T> ? 0x1p31 : std::numeric_limits<double>::infinity();
  const auto [dividend, divisor, unused] = call.arguments;
  for (int64_t done = 0; done < call.count; done += chunk) {
    const T* const x = as<T>(dividend.data) + (done & dividend.mask);
    const T* const y = as<T>(divisor.data) + (done & divisor.mask);
    T results[chunk];
    int unusual = 0;
#pragma omp simd reduction(| : unusual)
    for (int lane = 0; lane < chunk; ++lane) {
      const auto top = static_cast<double>(x[lane]);
      const auto bottom = static_cast<double>(y[lane]);
      const double ratio = top / bottom;
      const int is_usual = static_cast<int>(std::abs(ratio) < largest_quotient) &
                           static_cast<int>(std::abs(top) < largest_operand) &
                           static_cast<int>(std::abs(bottom) < largest_operand);
      unusual |= is_usual ^ 1;
      const auto quotient = static_cast<std::int32_t>(is_usual != 0 ? ratio : 0);
      if constexpr (std::is_integral_v<T>) {
        results[lane] = op == Op::divide ? quotient : x[lane] - quotient * y[lane];
      } else {
        results[lane] = std::copysign(static_cast<T>(top - quotient * bottom), x[lane]);
      }
    }
    std::byte* const out = call.out + done * sizeof(T);
    if (unusual == 0) {
      std::memcpy(out, results, sizeof(results));
    } else {
      const auto one_chunk = [](const T* data) { return TileValue{reinterpret_cast<const std::byte*>(data), -1, 0}; };
      by_definition<T>({op, {one_chunk(x), one_chunk(y)}, out, 0, 1, chunk});
    }
  }
}

/// One of Highway's functions, which is accurate only between two limits. A lane outside takes the scalar definition.
template <class Limited>
HWY_INLINE void within_limits(const ElementwiseArgs& call) {
  const Full<float> whole;
  for (int64_t done = 0; done < call.count; done += lanes<float>) {
    const std::byte* const in = call.arguments[0].data + done * sizeof(float);
    std::byte* const out = call.out + done * sizeof(float);
    const Floats x = whole.load(as<float>(in));
    const auto is_within = hn::And(hn::Gt(x, splat(Limited::low)), hn::Lt(x, splat(Limited::high)));
    Floats y = Limited::of(x);
    if (!hn::AllTrue(Tag<float>{}, is_within)) {
      by_definition<float>({call.op, {TileValue{in, -1, 0}}, out, 0, 1, lanes<float>});
      y = hn::IfThenElse(is_within, y, whole.load(as<float>(out)));
    }
    whole.store(y, as<float>(out));
  }
}

/// `exp(y * log(x))` for a finite `y` and a finite `x` above 0. The logarithm's error grows with `y`, so it is in f64.
HWY_INLINE void positive_powers(const float* x, const float* y, float* out) {
  const Tag<double> wide;
  const hn::Rebind<float, Tag<double>> narrow;
  double exponents[chunk];
  for (int lane = 0; lane < chunk; lane += lanes<double>) {
    const Vector<double> logarithm = hn::Log(wide, hn::PromoteTo(wide, hn::LoadU(narrow, x + lane)));
    hn::StoreU(hn::Mul(logarithm, hn::PromoteTo(wide, hn::LoadU(narrow, y + lane))), wide, exponents + lane);
  }
  for (int lane = 0; lane < chunk; lane += lanes<double>) {
    const Vector<double> exponent = clamped(hn::LoadU(wide, exponents + lane), splat(-200.0), splat(200.0));
    hn::StoreU(hn::DemoteTo(narrow, hn::Exp(wide, exponent)), narrow, out + lane);
  }
}

/// A chunk in which `y` is not finite, `x` is negative or not finite, or 0 has a power that is not positive, takes the
/// scalar definition.
HWY_INLINE void run_power(const ElementwiseArgs& call) {
  constexpr std::uint32_t infinity_bits = 0x7F800000;
  const auto [base, exponent, unused] = call.arguments;
  for (int64_t done = 0; done < call.count; done += chunk) {
    const float* const x = as<float>(base.data) + (done & base.mask);
    const float* const y = as<float>(exponent.data) + (done & exponent.mask);
    float* const out = as<float>(call.out) + done;
    int unusual = 0;
#pragma omp simd reduction(| : unusual)
    for (int lane = 0; lane < chunk; ++lane) {
      unusual |= static_cast<int>(std::bit_cast<std::uint32_t>(x[lane]) >= infinity_bits) |
                 static_cast<int>((std::bit_cast<std::uint32_t>(y[lane]) & infinity_bits) == infinity_bits) |
                 (static_cast<int>(x[lane] == 0) & static_cast<int>(y[lane] <= 0));
    }
    float powers[chunk];
    if (unusual == 0) {
      positive_powers(x, y, powers);
      BATON_VECTORISED
      for (int lane = 0; lane < chunk; ++lane) out[lane] = x[lane] == 0 ? 0 : powers[lane];
    } else {
      for (int lane = 0; lane < chunk; ++lane)
        out[lane] = static_cast<float>(std::pow(double{x[lane]}, double{y[lane]}));
    }
  }
}

struct Log {
  static constexpr float low = std::numeric_limits<float>::min();
  static constexpr float high = std::numeric_limits<float>::max();
  static HWY_INLINE Floats of(Floats x) { return hn::Log(Tag<float>{}, x); }
};

struct Log1p {
  static constexpr float low = -1;
  static constexpr float high = 0x1p100F;
  static HWY_INLINE Floats of(Floats x) { return hn::Log1p(Tag<float>{}, x); }
};

template <bool is_sine>
struct Wave {
  static constexpr float low = -8192;
  static constexpr float high = 8192;
  static HWY_INLINE Floats of(Floats x) { return is_sine ? hn::Sin(Tag<float>{}, x) : hn::Cos(Tag<float>{}, x); }
};

/// Integers wrap, because the kernels are compiled with -fwrapv.
template <class T>
struct Functions {
  static HWY_INLINE T select(Boolean condition, T x, T y) { return condition != 0 ? x : y; }
  static HWY_INLINE T negate(T x) { return -x; }
  static HWY_INLINE T abs(T x) { return std::is_floating_point_v<T> ? std::abs(x) : (x < 0 ? -x : x); }
  static HWY_INLINE T add(T x, T y) { return x + y; }
  static HWY_INLINE T subtract(T x, T y) { return x - y; }
  static HWY_INLINE T multiply(T x, T y) { return x * y; }
  static HWY_INLINE T divide(T x, T y) { return x / y; }
  static HWY_INLINE T minimum(T x, T y) { return std::isnan(y) ? y : (y < x ? y : x); }
  static HWY_INLINE T maximum(T x, T y) { return std::isnan(y) ? y : (y > x ? y : x); }
  static HWY_INLINE Boolean equal(T x, T y) { return x == y ? 1 : 0; }
  static HWY_INLINE Boolean less(T x, T y) { return x < y ? 1 : 0; }
  static HWY_INLINE Boolean less_equal(T x, T y) { return x <= y ? 1 : 0; }

  static HWY_INLINE Vector<T> floor(Vector<T> x) { return hn::CopySign(hn::Floor(x), x); }
  static HWY_INLINE Vector<T> ceil(Vector<T> x) { return hn::CopySign(hn::Ceil(x), x); }
  static HWY_INLINE Vector<T> round(Vector<T> x) { return hn::CopySign(hn::Round(x), x); }
  static HWY_INLINE Vector<T> sqrt(Vector<T> x) { return hn::Sqrt(x); }

  static HWY_INLINE T bitwise_and(T x, T y) { return x & y; }
  static HWY_INLINE T bitwise_or(T x, T y) { return x | y; }
  static HWY_INLINE T bitwise_xor(T x, T y) { return x ^ y; }
  static constexpr int top_bit = 8 * sizeof(T) - 1;
  static HWY_INLINE T shift_left(T x, T y) { return y < 0 || y > top_bit ? 0 : x << (y & top_bit); }
  static HWY_INLINE T shift_right(T x, T y) { return x >> (y < 0 || y > top_bit ? top_bit : y); }

  static ElementwiseKernel on_one_category(Op op) {
    if constexpr (std::is_floating_point_v<T>) {
      switch (op) {
        case Op::divide: return each<divide>;
        case Op::floor: return each_vector<T, floor>;
        case Op::ceil: return each_vector<T, ceil>;
        case Op::round: return each_vector<T, round>;
        case Op::sqrt: return each_vector<T, sqrt>;
        default: break;
      }
    } else {
      switch (op) {
        case Op::divide: return each_row<run_division<T, Op::divide>>;
        case Op::remainder: return each_row<run_division<T, Op::remainder>>;
        case Op::bitwise_and: return each<bitwise_and>;
        case Op::bitwise_or: return each<bitwise_or>;
        case Op::bitwise_xor: return each<bitwise_xor>;
        case Op::shift_left: return each<shift_left>;
        case Op::shift_right: return each<shift_right>;
        default: break;
      }
    }
    return each_row<by_definition<T>>;
  }

  static ElementwiseKernel get(Op op) {
    switch (op) {
      case Op::select: return each<select>;
      case Op::negate: return each<negate>;
      case Op::abs: return each<abs>;
      case Op::add: return each<add>;
      case Op::subtract: return each<subtract>;
      case Op::multiply: return each<multiply>;
      case Op::minimum: return each<minimum>;
      case Op::maximum: return each<maximum>;
      case Op::equal: return each<equal>;
      case Op::less: return each<less>;
      case Op::less_equal: return each<less_equal>;
      default: return on_one_category(op);
    }
  }
};

ElementwiseKernel on_f32(Op op) {
  switch (op) {
    case Op::exp: return each_vector<float, vector_exp>;
    case Op::expm1: return each_vector<float, vector_expm1>;
    case Op::tanh: return each_vector<float, vector_tanh>;
    case Op::erf: return each_row<run_erf<Activation::erf>>;
    case Op::remainder: return each_row<run_division<float, Op::remainder>>;
    case Op::power: return each_row<run_power>;
    case Op::log: return each_row<within_limits<Log>>;
    case Op::log1p: return each_row<within_limits<Log1p>>;
    case Op::sin: return each_row<within_limits<Wave<true>>>;
    case Op::cos: return each_row<within_limits<Wave<false>>>;
    default: return Functions<float>::get(op);
  }
}

HWY_INLINE Boolean logical_not(Boolean x) { return x ^ 1; }
HWY_INLINE Boolean logical_and(Boolean x, Boolean y) { return x & y; }
HWY_INLINE Boolean logical_or(Boolean x, Boolean y) { return x | y; }

template <class From>
struct Conversions {
  static HWY_INLINE Boolean is_set(From x) { return x != 0 ? 1 : 0; }

  /// Reals saturate on their way to an integer, and NaN gives 0.
  template <class To>
  static HWY_INLINE To convert(From x) {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      constexpr auto lowest = static_cast<From>(std::numeric_limits<To>::min());
      const From above = x < lowest ? lowest : x;
      const auto fitted = static_cast<To>(above < -lowest ? above : 0);
      return x >= -lowest ? std::numeric_limits<To>::max() : fitted;
    } else {
      return static_cast<To>(x);
    }
  }

  /// Rounds to the neighbour whose last bit is odd, so that rounding again to a narrower float is as rounding once.
  static HWY_INLINE float to_odd(From x) {
    const auto exact = static_cast<double>(x);
    const auto nearest = static_cast<float>(exact);
    const auto bits = std::bit_cast<std::int32_t>(nearest);
    const std::int32_t toward_zero = bits - (std::abs(nearest) > std::abs(exact) ? 1 : 0);
    return std::bit_cast<float>(toward_zero | (nearest != exact ? 1 : 0));
  }

  template <class To, To (*scalar)(From) = convert<To>>
  static ElementwiseKernel unless_same() {
    if constexpr (std::is_same_v<From, To>) {
      return nullptr;
    } else {
      return each<scalar>;
    }
  }

  static ElementwiseKernel get(DType to) {
    switch (to) {
      case DType::boolean: return each<is_set>;
      case DType::f64: return unless_same<double>();
      case DType::f32: return unless_same<float>();
      case DType::i64:
      case DType::u64:
      case DType::u32: return unless_same<int64_t>();
      default: return is_floating(to) ? unless_same<float, to_odd>() : unless_same<std::int32_t>();
    }
  }
};

}  // namespace

ElementwiseKernel function(Op op, DType type) {
  switch (op) {
    case Op::logical_not: return each<logical_not>;
    case Op::logical_and: return each<logical_and>;
    case Op::logical_or: return each<logical_or>;
    default: return type == DType::f32 ? on_f32(op) : for_held_type<Functions>(type, op);
  }
}

ElementwiseKernel activation(Activation activation) {
  static constexpr std::array<ElementwiseKernel, 7> loops{
      each_vector<float, vector_sigmoid>,     each_vector<float, vector_silu>,      each_row<run_erf<Activation::gelu>>,
      each_vector<float, vector_gelu_tanh>,   each_vector<float, vector_hardswish>, each_row<run_erf<Activation::erf>>,
      each_row<run_erf<Activation::erf_gate>>};
  return loops[static_cast<int>(activation)];
}

ElementwiseKernel conversion(DType from, DType to) { return for_held_type<Conversions>(from, to); }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
