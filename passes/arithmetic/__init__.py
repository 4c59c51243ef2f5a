"""The rules by which `legalize-arithmetic` and the back ends rewrite arith and math ops."""
