"""From tile ops to vector code for a CPU. docs/cpu.md says what each file does."""
