"""The groups that could be kernels of nested products, so that a product's result is never stored.

No two of them fuse alone, since the product would be repeated for each fold of its rows. So they
are offered all at once, as a web: the product, all that is computed from it element by element, and
the reductions in which that ends. In attention with its gradients, those are

    folds       the maximum and the sum of each row of scores
    products    the output, and the gradients of queries, keys and values

Each kernel takes some of these ends, and computes again what lies between them and the product.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import inf, prod

from ...dialects.algebra.size import hint, is_long, is_symbolic
from ...dialects.support.mlir import ir
from ...dialects.support.ops import defining_op, shape_of
from ..analysis.graph import OperandRead, is_constant, is_reduction, loops_of
from ..kernel_ir.trace import Refusal
from .partition import Group, Partition

_MOST_GROUPS = 32
_FAR_LARGER = 8
"""Times its operands. The hidden layer of a perceptron is not."""


def multiplies(op: ir.OpView, partition: Partition) -> bool:
    """Whether it may be a product. Only its stage can tell for sure."""
    return is_reduction(op) and len(partition.reads[op]) > 1


@dataclass
class Web:
    partition: Partition
    between: list[Group]
    """The first products, and the work on their results and on those of the folds."""
    folds: list[Group]
    products: list[Group]
    is_quadratic: bool = False
    """Whether the first products' results outgrow their operands, as scores do."""

    @property
    def groups(self) -> list[Group]:
        return [*self.between, *self.folds, *self.products]

    def kernels(self, is_nest: Callable[[Group], bool]) -> list[Group]:
        """As few as can be found, in which each fold and product is done once. Raises Refusal."""
        kernel = cache(self._kernel)

        def fits(*ends: Group) -> bool:
            return is_nest(kernel(*ends))

        hosts: list[tuple[Group, ...]] = []
        waiting = [*self.products, *self.folds, *filter(self._is_seen, self.between)]
        # A product along the other side must read a fold from memory, and waits for its host.
        for product in 2 * self.products:
            needed = self._sources([product], through=self.folds)
            ends = product, *(x for x in self.folds if x in needed and x in waiting)
            if product in waiting and fits(*ends):
                hosts.append(ends)
                waiting = [group for group in waiting if group not in ends]
        for end in waiting:
            host = next((ends for ends in hosts if fits(*ends, end)), None)
            if host is None or end in self.products:
                raise Refusal("it is a reduction that another one would repeat at every step")
            hosts[hosts.index(host)] = *host, end
        for first, second in combinations(list(hosts), 2):
            if first in hosts and second in hosts and fits(*first, *second):
                merged = [first + second if x is first else x for x in hosts if x is not second]
                if self.partition.delays(self.groups, [kernel(*x) for x in merged]) is not None:
                    hosts = merged
        return [kernel(*ends) for ends in hosts]

    def _kernel(self, *ends: Group) -> Group:
        others = [x for x in (*self.folds, *self.products) if x not in ends]
        others += (x for x in self.between if x not in ends and self._is_seen(x))
        elsewhere = [*others, *self._sources(others)]
        results = [
            value
            for end in ends
            for value in end.results
            if self._is_seen_outside(value)
            or (
                end not in self.between
                and any(value in self.partition.inputs(group) for group in elsewhere)
            )
        ]
        work = set[ir.OpView]().union(*(group.work for group in (*ends, *self._sources(ends))))
        return Group(work, results, self._position(ends), ends[0].reason)

    def _position(self, ends: Sequence[Group]) -> float:
        """That of the last product, unless another end cannot run as early."""
        partition, groups = self.partition, self.groups
        last = max((x for x in ends if x in self.products), key=lambda group: group.position)

        def waits(group: Group) -> bool:
            writers = (partition.producers.get(value) for value in partition.inputs(group))
            is_late = any(x and x not in groups and x.position >= last.position for x in writers)
            return is_late or bool(partition.barrier_between(last, group))

        late = (x for x in (*ends, *self._sources(ends)) if x.position > last.position and waits(x))
        return max(group.position for group in (last, *late))

    def _sources(self, ends: Sequence[Group], through: Sequence[Group] = ()) -> list[Group]:
        """Those between that these need, and those of the others that the search may go through."""
        partition, found, allowed = self.partition, list(ends), {*self.between, *through}
        for group in found:
            writers = dict.fromkeys(map(partition.producers.get, partition.inputs(group)))
            found += (x for x in writers if x and x in allowed and x not in found)
        return found[len(ends) :]

    def _is_seen(self, group: Group) -> bool:
        return any(map(self._is_seen_outside, group.results))

    def _is_seen_outside(self, value: ir.Value) -> bool:
        readers = self.partition.readers([value])
        return value in self.partition.returned or not set(readers) <= set(self.groups)


def webs_from(first: Group, partition: Partition, epilogues: Container[ir.OpView]) -> Iterator[Web]:
    """With the other products that its result meets, and then without them."""
    products = [op for op in first.work if multiplies(op, partition)]
    sizes = set[int]()
    for others in (epilogues, ()) if products else ():
        web = _grown(first, partition, others)
        if web and len(web.groups) not in sizes and _is_promising(web, products[0]):
            sizes.add(len(web.groups))
            yield web


def _grown(first: Group, partition: Partition, epilogues: Container[ir.OpView]) -> Web | None:
    """None if anything as large as the first product's result has to be in memory."""
    web, size = Web(partition, [first], [], []), _size(first)
    for group in web.between:
        if len(web.groups) > _MOST_GROUPS or not partition.returned.isdisjoint(group.results):
            return None
        neighbours = [group]
        for reader in (x for x in partition.readers(group.results) if x not in web.groups):
            if (read := _reduced(group.results, reader, partition)) is None:
                web.between.append(reader)
            elif read.is_one_to_one:
                web.folds.append(reader)
                neighbours.append(reader)
            else:
                web.products.append(reader)
        for value in (x for each in neighbours for x in partition.inputs(each)):
            writer = partition.producers.get(value)
            if writer and writer not in web.groups and defining_op(value) in epilogues:
                meets = _size(writer) == size and _meets(value, neighbours, partition)
                web.between += [writer] * meets
    rows = list(web.folds)
    for group in rows:
        for reader in partition.readers(group.results):
            is_plain = not (reader.takes_no_kernel or any(map(is_reduction, reader.work)))
            if is_plain and reader not in (*web.groups, *rows) and _size(reader) == _size(group):
                rows.append(reader)
    web.between += rows[len(web.folds) :]
    for groups in web.folds, web.products:
        groups.sort(key=lambda group: group.position)
    return None if any(group.takes_no_kernel for group in web.groups) else web


def _reduced(values: Sequence[ir.Value], group: Group, partition: Partition) -> OperandRead | None:
    """How the group's reduction reads these values, or what is made of them, if it does."""
    reached = set(values)
    for op in () if group.takes_no_kernel else partition.ordered(group.work):
        for read in (read for read in partition.reads[op] if read.source in reached):
            if is_reduction(op):
                return read
            reached.update(op.results)
    return None


def _meets(value: ir.Value, groups: Sequence[Group], partition: Partition) -> bool:
    """Whether it is taken element by element, and so is no operand of their products."""
    reads = (_reduced([value], group, partition) for group in groups)
    return all(read.is_one_to_one for read in reads if read)


def _is_promising(web: Web, first: ir.OpView) -> bool:
    """Two products with nothing but elementwise work between them are better off as a chain."""
    partition, reads = web.partition, web.partition.reads[first]
    growth = min(_growth(first.results[0], read.source) for read in reads)
    loops = loops_of(first)
    used = (frozenset().union(*(x.dims for x in each.results)) for _, each in loops.inputs)
    is_batched = any(
        dim.position < loops.rank and is_long(dim.extent) for dim in frozenset.intersection(*used)
    )
    has_weights = any(is_constant(read.source) for read in reads)
    # With no batch and no fold, it must also outgrow the arguments that it meets, and the results.
    inputs = (x for group in web.groups for x in partition.inputs(group))
    others = [x for x in inputs if x not in partition.producers]
    others += (x for group in web.products for x in group.results)
    lead = growth if is_batched or web.folds else min(_growth(first.results[0], x) for x in others)
    least = 1 if is_batched else _FAR_LARGER / (1 + bool(web.folds))
    web.is_quadratic = not has_weights and lead > least
    if len(web.products) != 1:
        return bool(web.products) and growth > 1
    firsts = sum(multiplies(op, partition) for group in web.between for op in group.work)
    return web.is_quadratic or (bool(web.folds) and (firsts == 1 or growth > 1))


def is_square(group: Group, partition: Partition) -> bool:
    """Whether its result is far larger than what it is made of, its own coordinates included."""
    shape, inputs = shape_of(group.results[0]), map(shape_of, partition.inputs(group))
    return hint(prod(shape)) > _FAR_LARGER * hint(sum(shape) + sum(map(prod, inputs)))


def _growth(result: ir.Value, operand: ir.Value) -> float:
    """How many times as large it is, or may come to be."""
    shapes = shape_of(result), shape_of(operand)
    more, fewer = (sum(map(is_symbolic, shape)) for shape in shapes)
    if more > max(fewer, 1):
        return inf
    return hint(prod(shapes[0])) / max(1, hint(prod(shapes[1])))


def _size(group: Group) -> int:
    return prod(shape_of(group.results[0]))
