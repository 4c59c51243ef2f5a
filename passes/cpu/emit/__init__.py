"""From tile ops to vector code for a CPU. docs/cpu.md describes the steps."""
