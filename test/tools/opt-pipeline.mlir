// RUN: ongrain-opt %s | FileCheck %s --check-prefix=SAME
// RUN: ongrain-opt %s --cse | FileCheck %s --check-prefix=CSE
// RUN: ongrain-opt -cse < %s | FileCheck %s --check-prefix=CSE
// RUN: ongrain-opt %s --pass-pipeline='builtin.module(func.func(cse))' | FileCheck %s --check-prefix=CSE
// RUN: ongrain-opt %s --cse --canonicalize="max-iterations=2 top-down=false" | FileCheck %s --check-prefix=BOTH
// RUN: ongrain-opt %s -p 'builtin.module(func.func(cse, canonicalize{max-iterations=2}))' | FileCheck %s --check-prefix=BOTH
// RUN: ongrain-opt %s --emit-bytecode | ongrain-opt - --cse | FileCheck %s --check-prefix=CSE

// SAME: module attributes {ongrain.target = "cuda:sm_90"}
// SAME-COUNT-2: arith.muli

// CSE: %[[PRODUCT:.*]] = arith.muli
// CSE-NEXT: arith.subi %[[PRODUCT]], %[[PRODUCT]]

// BOTH: %[[ZERO:.*]] = arith.constant 0
// BOTH-NEXT: return %[[ZERO]]
func.func @main(%a: i32, %b: i32) -> i32 {
  %0 = arith.muli %a, %b : i32
  %1 = arith.muli %a, %b : i32
  %2 = arith.subi %0, %1 : i32
  return %2 : i32
}
