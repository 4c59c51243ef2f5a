"""Runs a program for another processor under qemu-user, with no cross toolchain.

Its kernels, its buffers and a start routine are laid out in one static executable. That runs every
task, writes its own memory to standard output, and exits. Kernels must call no library.
"""

import struct
import subprocess

import llvmlite.binding as binding
import numpy as np

from ongrain.compiler.runtime.addresses import address_of

_BASE, _ALIGNMENT, _HEADERS = 0x400000, 64, 128
_FAMILIES = {
    # ELF's machine and flags, qemu's processor, and `syscall(a, b, c, number)`.
    "aarch64": (183, 0, "max", (0xAA0303E8, 0xD4000001, 0xD65F03C0)),
    "riscv64": (243, 5, "rv64,v=true,vlen=256,vext_spec=v1.0", (0x00068893, 0x73, 0x00008067)),
}
_WRITE, _EXIT = 64, 93
_SYMBOL_TABLE, _RELOCATIONS, _NO_BITS = 2, 4, 8


def _high(distance):
    return distance + 0x800 & 0xFFFFF000


def _aarch64_bits(kind, place, target, _):
    if kind == 275:  # The distance in pages, for adrp.
        pages = (target >> 12) - (place >> 12)
        return (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    scale = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}[kind]
    return (target & 0xFFF) >> scale << 10


def _riscv_bits(kind, place, target, targets):
    """The low half of a distance names the auipc that has the high half."""
    return {
        23: lambda: _high(target - place),
        24: lambda: (targets[target] - target & 0xFFF) << 20,
    }[kind]()


class _Image:
    def __init__(self, family):
        self.family, self.bytes = family, bytearray(_HEADERS)

    def add(self, data):
        self.bytes += bytes(-len(self.bytes) % _ALIGNMENT)
        self.bytes += data
        return _BASE + len(self.bytes) - len(data)

    def link(self, code, name):
        """Loads an object file, and gives the address of one of its symbols."""
        (table,), (count,) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<H", code, 60)
        headers = [struct.unpack_from("<IIQQQQII", code, table + 64 * n) for n in range(count)]
        data = [bytes(h[5]) if h[1] == _NO_BITS else code[h[4] : h[4] + h[5]] for h in headers]
        starts = [self.add(section) for section in data]
        [number] = (n for n, header in enumerate(headers) if header[1] == _SYMBOL_TABLE)
        symbols = [
            (data[headers[number][6]][at:].partition(b"\0")[0].decode(), section, value)
            for at, _, _, section, value, _ in struct.iter_unpack("<IBBHQQ", data[number])
        ]
        for header, entries in zip(headers, data, strict=True):
            if header[1] == _RELOCATIONS and headers[header[7]][2] & 4:  # It is code.
                kinds, targets = {}, {}
                for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", entries):
                    called, section, value = symbols[symbol]
                    assert section, f"the kernel calls {called}"
                    kinds[place := starts[header[7]] + offset] = kind
                    targets[place] = starts[section] + value + addend
                self._relocate(kinds, targets)
        return next(starts[section] + value for each, section, value in symbols if each == name)

    def _relocate(self, kinds, targets):
        bits = _aarch64_bits if self.family == "aarch64" else _riscv_bits
        for place, kind in kinds.items():
            (word,) = struct.unpack_from("<I", self.bytes, place - _BASE)
            word |= bits(kind, place, targets[place], targets)
            struct.pack_into("<I", self.bytes, place - _BASE, word)

    def executable(self, entry):
        (machine, flags, _, _), size = _FAMILIES[self.family], len(self.bytes)
        header = b"\x7fELF\2\1\1" + bytes(9)
        header += struct.pack(
            "<HHIQQQIHHHHHH", 2, machine, 1, entry, 64, 0, flags, 64, 56, 1, 0, 0, 0
        )
        header += struct.pack("<IIQQQQQQ", 1, 7, 0, _BASE, _BASE, size, size, 0x1000)
        return header + self.bytes[len(header) :]


def _start_routine(cpu, calls):
    """Each call is an address and four integers."""
    lines = (
        f"call void inttoptr (i64 {address} to ptr)({', '.join(f'i64 {x}' for x in arguments)})"
        for address, *arguments in calls
    )
    text = "define void @start() {\n" + "\n".join(lines) + "\nunreachable\n}"
    machine = binding.Target.from_triple(cpu.triple).create_target_machine(codemodel="small")
    return machine.emit_object(binding.parse_assembly(text))


def emulate(program, arrays, folder):
    """The program's one result."""
    executable = program._executable
    cpu, [spec] = executable.processor, executable.outputs
    image, result = _Image(cpu.family), np.empty(spec.shape, spec.dtype)
    _, _, model, system_call = _FAMILIES[cpu.family]
    system = image.add(struct.pack("<3I", *system_call))
    functions = [image.link(kernel.machine_code, kernel.name) for kernel in executable.kernels]
    image.add(bytes(1 << 16))  # qemu is slow to write a page that holds code.
    buffers = [x.tobytes() for x in (*arrays, result, *executable.constants)]
    bases = [image.add(data) for data in (*buffers, bytes(executable.arena_bytes))]
    calls, sizes = [], executable.sizing.at_hints()
    for function, kernel in zip(functions, executable.kernels, strict=True):
        table = np.array(
            [address_of(executable, buffer, bases, sizes) for buffer in kernel.buffers], "<u8"
        )
        scratch = image.add(bytes(kernel.shared_bytes))
        calls.append((function, image.add(table.tobytes()), 0, kernel.grid[0], scratch))
    calls += [(system, 1, bases[len(arrays)], result.nbytes, _WRITE), (system, 0, 0, 0, _EXIT)]
    image.add(bytes(1 << 16))
    path = folder / "program"
    path.write_bytes(image.executable(image.link(_start_routine(cpu, calls), "start")))
    path.chmod(0o755)
    with (folder / "result").open("wb") as output:
        command = [f"qemu-{cpu.family}", "-cpu", model, path]
        subprocess.run(command, stdout=output, check=True, timeout=300)
    return np.fromfile(folder / "result", spec.dtype).reshape(spec.shape)
