"""The compiler's passes, in floors that import only downwards. docs/architecture.md draws them."""
