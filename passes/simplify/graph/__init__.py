"""The graph IR: a function as interned symbolic nodes, whose constructors give normal forms."""
