// From a curve's name at run time to its fields at compile time.
#pragma once

#include "arith/field.cuh"
#include "launch/launch.cuh"

namespace cuzk {

// Calls `action` with a coordinate and a scalar of the curve, which only carry their types.
template <class Action>
auto with_fields(Curve curve, Action action) {
  switch (curve) {
    case Curve::G1:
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

// The same for the two groups of a Groth16 key, with the coordinate alone.
template <class Action>
void with_key_field(Curve curve, Action action) {
  require(curve == Curve::G1 || curve == Curve::G2, "keys are over G1 and G2");
  curve == Curve::G1 ? action(Fp{}) : action(Fp2{});
}

}  // namespace cuzk
