// RUN: ongrain-opt %s --legalize-arithmetic --split-input-file --verify-diagnostics

func.func @main(%x: f32) -> (f16, f16) {
  %0 = arith.truncf %x to_nearest_even : f32 to f16
  // expected-error @+1 {{the rounding mode of 'arith.truncf' is not supported}}
  %1 = arith.truncf %x upward : f32 to f16
  return %0, %1 : f16, f16
}

// -----

func.func @main(%x: f16, %scale: f32) -> f32 {
  // expected-error @+1 {{'arith.scaling_extf' is not supported}}
  %0 = arith.scaling_extf %x, %scale : f16, f32 to f32
  return %0 : f32
}
