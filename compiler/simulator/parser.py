"""From PTX text to a `Module`. It knows the grammar, and no instruction in particular."""

import re
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .syntax import (
    TYPES,
    Address,
    BranchTargets,
    Displaced,
    Function,
    Instruction,
    Label,
    MalformedError,
    Module,
    Negated,
    Operand,
    Register,
    Scope,
    Variable,
)

T = TypeVar("T")

_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TOKEN = re.compile(r'[A-Za-z_$%][\w$.]*(?:::[\w.]+)*|\d+\.\d*(?:[eE][-+]?\d+)?|\.?\w+|"[^"]*"|\S')
_NAME = re.compile(r"[A-Za-z_$%]")
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|[1-9]\d{0,19})U?|(0[0-7]{0,22})U?")
_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_LINKAGES = (".visible", ".extern", ".weak", ".common")
_SPACES = (".global", ".const", ".shared", ".local", ".param")
_END = "the end of the text"
_LARGEST_VARIABLE = 1 << 31
_DEEPEST_SCOPE = 100


def parse(text: str) -> Module:
    return _Parser(text).module()


def _without_comment(match: re.Match[str]) -> str:
    return match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n")


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[str] = []
        self.lines: list[int] = []
        for number, line in enumerate(_COMMENT.sub(_without_comment, text).split("\n"), 1):
            tokens = _TOKEN.findall(line)
            if tokens and tokens[0] not in (".loc", ".file"):
                self.tokens += tokens
                self.lines += [number] * len(tokens)
        self.tokens.append(_END)
        self.lines.append(self.lines[-1] if self.lines else 1)
        self.position = 0

    # Tokens

    def peek(self) -> str:
        return self.tokens[self.position]

    def next(self) -> str:
        token = self.tokens[self.position]
        if token is _END:
            raise self.expected("more")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        if self.tokens[self.position] != token:
            return False
        self.position += 1
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}'")

    def expected(self, what: str) -> MalformedError:
        found = _END if self.peek() is _END else repr(self.peek()[:40])
        return MalformedError(self.lines[self.position], f"expected {what}, found {found}")

    def skip_past(self, token: str) -> None:
        while self.next() != token:
            pass

    def separated(self, item: Callable[[], T], closer: str) -> list[T]:
        if self.accept(closer):
            return []
        items = [item()]
        while self.accept(","):
            items.append(item())
        self.expect(closer)
        return items

    def name(self) -> str:
        if self.peek() is _END or not _NAME.match(self.peek()):
            raise self.expected("a name")
        return self.next()

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        match = _INTEGER.fullmatch(self.peek())
        if not match:
            raise self.expected("an integer")
        self.next()
        return sign * (int(match[1], 0) if match[1] else int(match[2], 8))

    def number(self) -> int | np.floating:
        negative = self.accept("-")
        token = self.peek()
        value: int | np.floating
        if _FLOAT_BITS.fullmatch(token):
            value = np.frombuffer(bytes.fromhex(self.next()[2:]), f">f{len(token) // 2 - 1}")[0]
        elif "." in token and token[0].isdecimal():
            value = np.float64(self.next())
        else:
            value = self.integer()
        return -value if negative else value

    # Declarations

    def module(self) -> Module:
        self.expect(".version")
        if not re.fullmatch(r"\d{1,2}\.\d{1,2}", self.peek()):
            raise self.expected("a version")
        version = tuple(map(int, self.next().split(".")))
        self.expect(".target")
        module = Module(version, self.name(), {})
        while self.accept(","):
            self.name()
        if self.accept(".address_size"):
            self.expect("64")
        scope = Scope()
        while self.peek() is not _END:
            if self.peek() in _LINKAGES:
                self.next()
            elif self.peek() in (".entry", ".func"):
                function = self.function(scope)
                if function.is_kernel and function.body is not None:
                    module.kernels[function.name] = function
            elif self.accept(".section"):
                self.skip_past("}")
            elif self.accept(".pragma"):
                self.skip_past(";")
            else:
                self.variables(scope)
        return module

    def function(self, module_scope: Scope) -> Function:
        is_kernel = self.next() == ".entry"
        scope = Scope(module_scope)

        def parameter() -> Variable:
            self.expect(".param")
            return self.variable(scope, "param" if is_kernel else "local", *self.attributes())

        results = self.separated(parameter, ")") if self.accept("(") else []
        name = self.name()
        parameters = self.separated(parameter, ")") if self.accept("(") else []
        function = Function(name, is_kernel, parameters, results, self.directives())
        if self.accept(";"):
            module_scope.symbols.setdefault(name, function)
        else:
            module_scope.symbols[name] = function
            function.body = self.body(scope)
        return function

    def directives(self) -> dict[str, list[int]]:
        directives: dict[str, list[int]] = {}
        while self.peek().startswith("."):
            if self.accept(".pragma"):
                self.skip_past(";")
                continue
            values = directives[self.next()] = []
            while self.peek()[0].isdigit() or self.accept(","):
                values.append(self.integer())
        return directives

    def attributes(self) -> tuple[str, int]:
        """A declaration's type and alignment."""
        type_, alignment, is_pointer = "", 0, False
        while self.peek().startswith("."):
            if self.accept(".align"):
                value = self.integer()
                if not 0 < value <= 1 << 16 or value & (value - 1):
                    raise MalformedError(self.lines[self.position], f"bad alignment {value}")
                alignment = alignment if is_pointer else value
            elif self.peek()[1:] in TYPES:
                type_ = self.next()[1:]
            elif self.accept(".ptr") or (is_pointer and self.peek() in _SPACES and self.next()):
                is_pointer = True
            else:
                break
        if not type_:
            raise self.expected("a scalar type")
        return type_, alignment or TYPES[type_].itemsize

    def variables(self, scope: Scope) -> None:
        if self.peek() not in _SPACES:
            raise self.expected("a declaration")
        space = self.next()[1:].replace("param", "local")
        attributes = self.attributes()
        self.separated(lambda: self.variable(scope, space, *attributes), ";")

    def variable(self, scope: Scope, space: str, type_: str, alignment: int) -> Variable:
        line, name = self.lines[self.position], self.name()
        size = TYPES[type_].itemsize
        while 0 <= size <= _LARGEST_VARIABLE and self.accept("["):
            size *= 0 if self.peek() == "]" else self.integer()
            self.expect("]")
        initial = self.initializer(type_) if self.accept("=") else b""
        size = size or len(initial)
        if not len(initial) <= size <= _LARGEST_VARIABLE:
            raise MalformedError(line, f"'{name}' cannot have {size} bytes")
        variable = scope.symbols[name] = Variable(name, space, type_, size, alignment, initial)
        return variable

    def initializer(self, type_: str) -> bytes:
        values = self.separated(self.number, "}") if self.accept("{") else [self.number()]
        dtype = TYPES[type_]
        if type_ in ("f32", "f64"):
            return np.array(values, dtype).tobytes()
        words = [int(v.view(f"u{v.itemsize}")) if isinstance(v, np.floating) else v for v in values]
        return (
            np.array([w % 2**64 for w in words], np.uint64).astype(f"u{dtype.itemsize}").tobytes()
        )

    def registers(self, scope: Scope) -> None:
        dtype = TYPES[self.attributes()[0]]

        def declare() -> None:
            name = self.name()
            if self.accept("<"):
                scope.families[name] = self.integer(), dtype
                self.expect(">")
            else:
                scope.symbols[name] = Register(dtype)

        self.separated(declare, ";")

    # Statements

    def body(self, scope: Scope) -> list[Instruction]:
        self.expect("{")
        body: list[Instruction] = []
        scopes = [scope]
        while scopes:
            scope, token = scopes[-1], self.peek()
            if token == "{":
                if len(scopes) == _DEEPEST_SCOPE:
                    raise self.expected(f"at most {_DEEPEST_SCOPE} nested scopes")
                scopes.append(Scope(scope))
                self.next()
            elif token == "}":
                scopes.pop()
                self.next()
            elif token[0] == ".":
                self.declaration(scope)
            elif token is not _END and self.tokens[self.position + 1] == ":":
                self.label(scope, len(body))
            else:
                body.append(self.instruction(scope))
        return body

    def declaration(self, scope: Scope) -> None:
        if self.accept(".reg"):
            self.registers(scope)
        elif self.accept(".pragma"):
            self.skip_past(";")
        else:
            self.variables(scope)

    def label(self, scope: Scope, position: int) -> None:
        if self.peek() in scope.symbols:
            raise self.expected("a new label")
        name = self.name()
        self.expect(":")
        if self.accept(".branchtargets"):
            scope.symbols[name] = BranchTargets(self.separated(self.name, ";"))
        elif self.accept(".callprototype"):
            self.skip_past(";")
        else:
            scope.symbols[name] = Label(position)

    def instruction(self, scope: Scope) -> Instruction:
        line = self.lines[self.position]
        guard = self.scalar() if self.accept("@") else None
        return Instruction(self.name(), self.separated(self.operand, ";"), guard, scope, line)

    def operand(self) -> Operand:
        token = self.peek()
        if token == "[":
            self.next()
            base = self.name() if _NAME.match(self.peek()) else self.integer()
            offset = self.integer() if self.accept("+") or self.peek() == "-" else 0
            coordinates = []
            if self.accept(","):
                self.expect("{")
                coordinates = self.separated(self.scalar, "}")
            self.expect("]")
            return Address(base, offset, tuple(coordinates))
        if token in ("{", "("):
            return self.separated(self.scalar, "}" if self.next() == "{" else ")")
        operand = self.scalar()
        return [operand, self.name()] if self.accept("|") else operand

    def scalar(self) -> Operand:
        if _NAME.match(self.peek()):
            name = self.next()
            return Displaced(name, self.integer()) if self.accept("+") else name
        return Negated(self.name()) if self.accept("!") else self.number()
