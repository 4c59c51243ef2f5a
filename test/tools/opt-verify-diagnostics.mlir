// RUN: ongrain-opt %s --split-input-file --verify-diagnostics | FileCheck %s
// RUN: not ongrain-opt %s --split-input-file 2>&1 >/dev/null | FileCheck %s --check-prefix=PLAIN

func.func @same_line() {
  %0 = arith.addi %x, %x : i32 // expected-error {{undeclared SSA value}}
  return
}

// -----

// CHECK: @valid
func.func private @valid()

// -----

// expected-note @below {{prior use here}}
func.func @with_a_note(%x: i32) {
  // expected-error-re @+1 {{expects different type {{.*}} 'i{{[0-9]+}}' vs}}
  %0 = arith.addi %x, %x : i64
  return
}

// -----

func.func @from_the_verifier() -> i32 {
  return
  // expected-error @above {{has 0 operands}}
}

// Lines count from the top of the file, and not of the part.
// PLAIN: opt-verify-diagnostics.mlir:5:19: error: use of undeclared SSA value
// PLAIN: opt-verify-diagnostics.mlir:19:19: error: use of value '%x'
// PLAIN-NEXT: %0 = arith.addi %x, %x : i64
// PLAIN-NEXT: ^
// PLAIN-NEXT: opt-verify-diagnostics.mlir:17:24: note: prior use here
// PLAIN: opt-verify-diagnostics.mlir:26:3: error:
