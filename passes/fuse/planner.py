"""Deciding which groups to fuse.

Every fusion asks one question: can the merged groups be described as kernels, and does the model
say that they are faster? A no comes with its reason, which stays on the group for the report.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.support.elements import element_bytes, tensor_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import defining_op, name_of, shape_of, users_of
from ..analysis.graph import CONCAT, is_reduction
from ..analysis.layouts import Layouts, dense_in, layout_order
from ..kernel_ir.nested import is_nested
from ..kernel_ir.trace import Refusal
from ..schedule.kernel import TOO_MANY_PARAMETERS, KernelPlan
from ..schedule.scheduler import Scheduler
from .concats import has_wide_pieces
from .first_groups import epilogues
from .nests import Web, is_square, webs_from
from .partition import Group, Partition
from .preferences import preferred_orders

_MOST_COPIES = 8
_WORTH_OF_A_TEMPORARY = 1.03
"""The model is not exact, and at equal times a fusion needs less memory."""
_SPARE_LAUNCHES = 16
"""A temporary that grows with the square of a length is worth so many launches' time too, so that
how attention is rounded does not hang on microseconds."""
_CROWD = 8
"""This many producers of one kernel, such as a concat's, are first tried all at once."""
_LARGE = 32
"""A kernel of this many ops tries to double at once, as growing step by step is quadratic."""
_MOST_OPS = 400
"""Pricing a fusion takes time in proportion to its ops."""
_SIBLING = "; not fused with a sibling: "


class Planner:
    def __init__(
        self, partition: Partition, layouts: Layouts, scheduler: Scheduler, mode: str
    ) -> None:
        self.partition, self.layouts = partition, layouts
        self.scheduler, self.mode = scheduler, mode
        self._epilogues = epilogues(partition)

    def fuse_nests(self) -> None:
        """Makes kernels of products and of those that take their results, as in attention."""
        for first in reversed(self.partition.groups):
            is_left = self.partition.producers.get(first.results[0]) is first
            for web in webs_from(first, self.partition, self._epilogues) if is_left else ():
                with suppress(Refusal):
                    self._fuse_web(web)
                    break

    def _fuse_web(self, web: Web) -> None:
        """It may repeat its first products, since every nest rounds them alike."""
        for group in (*web.between, *web.folds):
            self._check_producer(group, web.products)
        old, new = web.groups, web.kernels(self._is_nest)
        if (delays := self.partition.delays(old, new)) is None:
            raise Refusal("other kernels must run between them")
        self._check_time(old, new, web.is_quadratic)
        self.partition.replace(old, new)
        for group, position in delays.items():
            group.position = position

    def _is_nest(self, group: Group) -> bool:
        """Whether all its results come from one nest, or else its one result from nests alone."""
        with suppress(Refusal):
            stages = self._kernel(group).launches[0] if len(group.work) <= _MOST_OPS else []
            is_whole = len(stages) == 1 or (len(stages) > 1 and len(group.results) == 1)
            return is_whole and all(is_nested(stage) for stage, _ in stages)
        return False

    def fuse_producers(self) -> None:
        """From the results upwards, moves each group into all of its consumers or into none."""
        partition = self.partition
        crowds: set[ir.Value] = set()
        refused: list[ir.Value] = []
        for first in reversed(partition.groups):
            producer = partition.producers.get(first.results[0])
            if producer is None or not partition.returned.isdisjoint(producer.results):
                continue
            readers = partition.readers(producer.results)
            if len(readers) == 1 and producer.results[0] not in crowds:
                crowd = self._suppliers_of(readers[0])
                if len(crowd) < _CROWD and len(readers[0].work) >= _LARGE:
                    crowd = self._ancestors_of(readers[0])
                if len(crowd) >= _CROWD:
                    crowds.update(group.results[0] for group in crowd)
                    with suppress(Refusal):
                        self._inline(crowd, readers)
                        continue
            try:
                self._inline([producer], readers)
            except Refusal as refusal:
                producer.reason = f"not fused into its consumers: {refusal}"
                refused.append(producer.results[0])
        self._offer_to_nests(refused)
        self._offer_in_pairs(refused)
        self._take_epilogues()

    def _take_epilogues(self) -> None:
        """A nest with several results cannot move into the reader of one. That can move into it."""
        partition = self.partition
        several = (group for group in partition.groups if len(group.results) > 1)
        for value in [x for group in several if self._is_nest(group) for x in group.results]:
            readers = partition.readers([value])
            if value in partition.producers and len(readers) == 1:
                nest, [reader] = partition.producers[value], readers
                if not (reader.takes_no_kernel or any(map(is_reduction, reader.work))):
                    self._fuse_pair(nest, reader)

    def _offer_in_pairs(self, refused: Iterable[ir.Value]) -> None:
        """Tensor cores may take both of a product's operands as bytes, but never one alone."""
        partition, offered = self.partition, dict[Group, list[Group]]()
        for producer in filter(None, map(partition.producers.get, refused)):
            sizes = [element_bytes(x.type.element_type) for x in partition.inputs(producer)]
            if sizes == [1] and len(readers := partition.readers(producer.results)) == 1:
                offered.setdefault(readers[0], []).append(producer)
        for reader, producers in offered.items():
            is_left = all(partition.producers.get(x.results[0]) is x for x in (reader, *producers))
            if len(producers) > 1 and is_left:
                with suppress(Refusal):
                    self._inline(producers, [reader])

    def _offer_to_nests(self, refused: Sequence[ir.Value]) -> None:
        """Once more, the masks and biases that have come to be made of little but indices.

        The last op of one, by itself, would have read integers as many as the scores.
        """
        for producer in filter(None, map(self.partition.producers.get, refused)):
            readers = self.partition.readers(producer.results)
            if is_square(producer, self.partition) and all(map(self._is_nest, readers)):
                with suppress(Refusal):
                    self._inline([producer], readers, saves_a_square=True)

    def _suppliers_of(self, reader: Group) -> list[Group]:
        """The groups whose results only this one wants."""
        partition = self.partition
        writers = dict.fromkeys(partition.producers.get(x) for x in partition.inputs(reader))
        return [
            writer
            for writer in writers
            if writer
            and partition.returned.isdisjoint(writer.results)
            and partition.readers(writer.results) == [reader]
        ]

    def _ancestors_of(self, reader: Group) -> list[Group]:
        """The nearest groups that only lead to this one, without reductions, up to its own size."""
        partition, found = self.partition, {reader: None}
        room, pending = min(len(reader.work), _MOST_OPS - len(reader.work)), [reader]
        for group in pending:
            for writer in map(partition.producers.get, partition.inputs(group)):
                if not writer or writer in found or len(writer.work) > room:
                    continue
                is_private = found.keys() >= set(partition.readers(writer.results))
                is_private &= partition.returned.isdisjoint(writer.results)
                if is_private and not any(map(is_reduction, writer.work)):
                    found[writer], room = None, room - len(writer.work)
                    pending.append(writer)
        return pending[1:]

    def _inline(
        self, producers: Sequence[Group], readers: Sequence[Group], saves_a_square: bool = False
    ) -> None:
        for producer in producers:
            self._check_producer(producer, readers)
        work = set[ir.OpView]().union(*(producer.work for producer in producers))
        fused = [replace(reader, work=reader.work | work, kernel=None) for reader in readers]
        if self.mode == "tiled" and len(producers) == 1:
            self._check_tables(producers[0], readers, fused)
        self._adopt([*producers, *readers], fused, saves_a_square)

    def _check_tables(
        self, producer: Group, readers: Sequence[Group], fused: Sequence[Group]
    ) -> None:
        """A gather cannot transpose its table in a tile, as other readers can. Its producer can."""
        reads = (
            read for group in readers for op in group.work for read in self.partition.reads[op]
        )
        tables = {read.source for read in reads if read.map is None}.intersection(producer.results)
        for reader in readers if tables else ():
            preferences = preferred_orders(
                self._kernel(reader), reader.results, self.layouts, self.scheduler
            )
            for table, order in dict.fromkeys(preferences):
                if table in tables and order != layout_order(self.layouts[table]):
                    transposed = {table: dense_in(order, shape_of(table))}
                    apart = sum(self._describe(g, transposed).seconds for g in (producer, *readers))
                    if self._seconds(fused) > apart * _WORTH_OF_A_TEMPORARY:
                        raise Refusal("a gather is faster from a copy in another layout")

    def fuse_siblings(self) -> None:
        """Joins groups that read the same tensor, or one that another must write anyway."""
        partition = self.partition
        read = {value: None for group in partition.groups for value in partition.inputs(group)}
        for value in sorted(read, key=lambda value: -tensor_bytes(value.type)):
            groups = partition.readers([value])
            # A writer whose only user is its one reader has had its chance.
            if value in partition.producers and (len(groups) > 1 or value in partition.returned):
                groups.insert(0, partition.producers[value])
            self._fuse_in_turn([group for group in groups if not group.is_for_products])

    def fuse_neighbours(self) -> None:
        """Runs groups that have nothing in common side by side, which saves their launches."""
        partition, depths, levels = self.partition, dict[Group, int](), dict[int, list[Group]]()
        for group in partition.steps:
            writers = (partition.producers.get(value) for value in partition.inputs(group))
            depths[group] = max((depths[writer] + 1 for writer in writers if writer), default=0)
            levels.setdefault(depths[group], []).append(group)
        for level in levels.values():
            self._fuse_in_turn(level)

    def _fuse_in_turn(self, groups: Sequence[Group]) -> None:
        """Each with the one before, or with what that has become.

        In a crowd, a group waits until it is about as large as the one before. Otherwise that one
        would be priced again for each that joins it, in quadratic time.
        """
        waiting: list[Group] = []
        for group in (group for group in groups if not group.takes_no_kernel):
            waiting = self._fuse_backwards([*waiting, group], patient=len(groups) > _CROWD)
        self._fuse_backwards(waiting, patient=False)

    def _fuse_backwards(self, groups: list[Group], patient: bool) -> list[Group]:
        """Those that may still be joined."""
        while len(groups) > 1:
            *earlier, first, second = groups
            if patient and len(first.work) > max(_CROWD, 2 * len(second.work)):
                break
            if not (both := self._fuse_pair(first, second)):
                self._fuse_backwards(groups[:-1], patient=False)
                return [second]
            groups = [*earlier, both]
        return groups

    def _fuse_pair(self, first: Group, second: Group) -> Group | None:
        first, second = sorted((first, second), key=lambda group: group.position)
        try:
            both = self._merged(first, second)
            self._adopt([first, second], [both])
        except Refusal as refusal:
            if _SIBLING not in first.reason:
                first.reason += f"{_SIBLING}{refusal}"
            return None
        return both

    def _merged(self, first: Group, second: Group) -> Group:
        """It runs where one of the two did, so the other must be free to move there."""
        partition = self.partition
        if barrier := partition.barrier_between(first, second):
            raise Refusal(barrier)
        waiting = [g for g in partition.readers(first.results) if g is not second]
        awaited = {partition.producers.get(value) for value in partition.inputs(second)}
        if all(group.position > second.position for group in waiting):
            position = second.position
        elif all(g is None or g is first or g.position < first.position for g in awaited):
            position = first.position
        else:
            raise Refusal("other kernels must run between them")
        needed = [
            v
            for v in first.results
            if v in partition.returned or partition.readers([v]) != [second]
        ]
        return Group(first.work | second.work, needed + second.results, position, second.reason)

    def _check_producer(self, producer: Group, readers: Sequence[Group]) -> None:
        for value in self.partition.barriers.keys() & producer.results:
            raise Refusal(self.partition.barriers[value])
        if len(readers) > _MOST_COPIES:
            raise Refusal(f"it has {len(readers)} of them")
        reduces = any(is_reduction(op) for reader in readers for op in reader.work)
        if reduces and self._joins_for_free(producer):
            raise Refusal("the kernels that compute its pieces can join them for free")

    def _joins_for_free(self, group: Group) -> bool:
        """Whether it is a concat whose pieces are going to be written out in any case."""
        concat = group.results[0].owner
        if not _is_concat(concat) or not has_wide_pieces(concat, self.layouts):
            return False
        larger = filter(_is_concat, users_of(concat.result))
        if any(user.result in self.partition.producers for user in larger):
            return True  # It grows, so its pieces are written into the larger one.
        pieces = [defining_op(read.source) for read in self.partition.reads[concat]]
        written = [op in self._epilogues for op in pieces if not _is_concat(op)]
        return any(written) and all(written)

    def _adopt(
        self, old: Sequence[Group], new: Sequence[Group], saves_a_square: bool = False
    ) -> None:
        """Replaces groups by faster ones, or raises Refusal."""
        if any(len(group.work) > _MOST_OPS for group in new):
            raise Refusal(f"the kernel would have more than {_MOST_OPS} ops")
        # Tracing the merged groups would find this out too, but slowly.
        read = {value for group in old for value in self._kernel(group).inputs}
        read.difference_update(*(group.results for group in old))
        if len(read) > len(new) * self.scheduler.target.max_buffers:
            raise Refusal(TOO_MANY_PARAMETERS)
        for group in new:
            if self.mode == "block" and self._kernel(group).converts_and_computes:
                raise Refusal("the kernel would mix directions, which fusion='block' forbids")
        if self.scheduler.chains_products and self._has_nests(new) and not self._has_nests(old):
            raise Refusal("the two products are better off as a chain than as a nest")
        if self._repeats_a_sum(old, new):
            raise Refusal("a sum would be taken twice, and might be rounded in two ways")
        self._check_time(old, new, saves_a_square)
        self.partition.replace(old, new)

    def _check_time(self, old: Sequence[Group], new: Sequence[Group], saves_a_square: bool) -> None:
        before, after = self._seconds(old), self._seconds(new)
        allowed = before * _WORTH_OF_A_TEMPORARY
        if saves_a_square:
            spare = _SPARE_LAUNCHES * self.scheduler.target.launch_seconds
            allowed = before * self.scheduler.worth_of_a_square + spare
        if after > allowed:
            raise Refusal(f"the model says that would take {after / before:.2f} times as long")

    def _has_nests(self, groups: Sequence[Group]) -> bool:
        return any(is_nested(stage) for x in groups for stage, _ in self._kernel(x).stages)

    def _repeats_a_sum(self, old: Sequence[Group], new: Sequence[Group]) -> bool:
        """Stages may each take their own part of a product, or one may take a sum again."""
        before, after = (
            [count for group in groups for count in self._kernel(group).rounded_sums]
            for groups in (old, new)
        )
        return len(after) > len(before) and sum(after) > sum(before)

    def _seconds(self, groups: Sequence[Group]) -> float:
        return sum(self._kernel(group).seconds for group in groups)

    def _kernel(self, group: Group) -> KernelPlan:
        if group.kernel is None:
            group.kernel = self._describe(group, {})
        return group.kernel

    def _describe(self, group: Group, changed: Mapping[ir.Value, MemoryLayout]) -> KernelPlan:
        return self.partition.describe(
            group, lambda x: changed.get(x) or self.layouts[x], self.scheduler
        )


def _is_concat(op: ir.OpView | None) -> bool:
    return op is not None and name_of(op) == CONCAT
