// From a curve's name at run time to its fields at compile time.
#pragma once

#include "arith/hessian.cuh"
#include "launch/launch.cuh"

namespace cuzk {

// Calls `action` with a coordinate and a scalar of the curve, which only carry their types.
template <class Action>
auto with_fields(Curve curve, Action action) {
  switch (curve) {
    case Curve::G1:
    case Curve::HessianG1:
      return action(Fp{}, Fr{});
    case Curve::G2:
      return action(Fp2{}, Fr{});
    case Curve::Pallas:
      return action(PastaFp{}, PastaFq{});
    case Curve::Vesta:
      return action(PastaFq{}, PastaFp{});
  }
  throw Error(CudaErrorKind::WrongCall, "choosing a curve: it is unknown");
}

// The same with the type of a sum of the curve's bases.
template <class Action>
void with_sum(Curve curve, Action action) {
  if (curve == Curve::HessianG1) return action(HessianPoint{});
  with_fields(curve, [&](auto coordinate, auto) { action(Point<decltype(coordinate)>{}); });
}

// The same for the two groups of a Groth16 key, with the coordinate alone.
template <class Action>
void with_key_field(Curve curve, Action action) {
  require(curve != Curve::Pallas && curve != Curve::Vesta, "keys are over G1 and G2");
  curve == Curve::G2 ? action(Fp2{}) : action(Fp{});
}

}  // namespace cuzk
