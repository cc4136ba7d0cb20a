"""Recording array code. Each call runs on the examples, and is added to the program."""

import itertools
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._arrays import Library
from .._errors import InvalidArgumentError
from .._ext.arguments import leaves, map_leaves
from . import indexing
from .active import NotRecordable, StandInBase, active, example_of, unrecorded
from .builder import Builder, Unsupported
from .lowering import has_lowering
from .operations import Buffer, Operation, Program, View, new_view, without_dead_code
from .python_calls import Form, record_callback, record_error, storing
from .results import as_gather, as_views, content_of
from .storage import (
    Geometry,
    Storage,
    base_of,
    geometry_of,
    is_example,
    library_of_example,
    view_like,
)

MOST_OPERATIONS = 1_000_000
_CHECKED_BYTES = 2**24
# What the tape does with a sparse gradient. These keep the length of a callback's result open.
_FOR_ANY_LENGTH = frozenset({"astype", "concat", "sum"})
# Whether these return a view, and which, depends on the values.
_VIEWS_BY_VALUE = frozenset({"", "real_if_close", "trim_zeros"})


class ProgramTooLong(InvalidArgumentError):
    pass


class Recorder:
    """One recording. `stand_in_class` gives the class that stands in for an example."""

    def __init__(
        self,
        stand_in_class: Callable[[Any], type[StandInBase]],
        library_for: Callable[[Library], Library],
    ) -> None:
        self.builder, self.class_for, self.library_for = Builder(), stand_in_class, library_for
        self.inputs: list[Buffer] = []
        self.has_ended, self._is_paused, self.keys = False, False, itertools.count(-1, -1)
        # Without guards, a comparison of Python floats has to stay a stand-in.
        self.may_guard = True
        self.classes: set[type[StandInBase]] = set()
        # The functions and sparse matrices that callbacks are given are shown to this.
        self.on_kept: Callable[[Any], None] = lambda _: None
        # Whether a stand-in was computed with after the end, and the buffers of such stand-ins.
        self.is_outlived = False
        self.inherited: dict[Buffer, Recorder] = {}
        # The plain arrays that were operands, with checksums of their values at the time.
        self.captured: dict[Geometry, tuple[StandInBase, int]] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = active.set(self)
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            active.reset(token)
            self.has_ended = True

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For code that is given examples, and must not find a stand-in by another way."""
        self._is_paused = True
        try:
            with unrecorded():
                yield
        finally:
            self._is_paused = False

    def stand_in(self, example: Any, content: View, geometry: Geometry | None = None) -> Any:
        geometry = geometry or geometry_of(example)
        storage = Storage(geometry, self.builder.settled(content))
        self.classes.add(kind := self.class_for(example))
        return kind(self, storage, geometry, example)

    def add_input(self, example: Any) -> Any:
        geometry = geometry_of(example)
        stand_in = self.stand_in(example, view_like(geometry), geometry)
        stand_in._storage.read_only = "it writes to one of its arguments"
        stand_in._storage.key = len(self.inputs)
        self.inputs.append(stand_in._storage.content.buffer)
        return stand_in

    def own(self, value: Any) -> Any:
        """A stand-in of this recording for an array. A plain one is read again on every call."""
        if isinstance(value, StandInBase):
            if value._recorder is self and not self._is_paused:
                return value
            if not value._recorder.has_ended:
                raise NotRecordable("it uses a value of an enclosing jit that is not an argument")
            stand_in = self.own(value._example)
            if value._geometry.address and not value._storage.content.buffer.is_constant:
                self.inherited[stand_in._storage.content.buffer] = value._recorder
            return stand_in
        geometry = geometry_of(value)
        memory = (
            library_of_example(value).to_host(value) if is_example(value) else np.asarray(value)
        )
        if not geometry.address:
            return self.stand_in(value, self.builder.constant(memory, geometry.dtype), geometry)
        if geometry not in self.captured:
            stand_in = self.stand_in(value, view_like(geometry), geometry)
            stand_in._storage.content.buffer.memory = memory.view()
            stand_in._storage.read_only = (
                "it writes a value that depends on its arguments to a plain array"
            )
            self.captured[geometry] = stand_in, checksum(memory)
        else:
            self._check_unchanged(geometry)
        return self.captured[geometry][0]

    def _check_unchanged(self, geometry: Geometry) -> None:
        stand_in, expected = self.captured[geometry]
        if checksum(stand_in._storage.content.buffer.memory) != expected:
            raise NotRecordable("it changes a plain array after using it")

    def view(self, value: Any) -> View:
        stand_in = self.measured(self.own(value))
        return stand_in._storage.read(self.builder, stand_in._geometry)

    def laid_out(self, stand_in: StandInBase) -> View:
        return self.measured(stand_in)._storage.laid_out(self.builder, stand_in._geometry)

    def measured(self, stand_in: Any) -> Any:
        """From here on, the program holds only where this array has the example's shape."""
        storage = stand_in._storage
        key, storage.key = storage.key, None
        if key is not None and key < 0:
            form = Form.of(stand_in._example, storage.root.dtype)
            self.builder.operations.append(storing(key, form, storage.content))
        return stand_in

    def _owned(self, leaf: Any) -> Any:
        if type(leaf) is slice:
            ends = leaf.start, leaf.stop, leaf.step
            return slice(*[end if end is None else operator.index(end) for end in ends])
        is_array = isinstance(leaf, StandInBase) or (
            is_example(leaf) and not isinstance(leaf, np.generic)
        )
        return self.own(leaf) if is_array else leaf

    def as_operand(self, leaf: Any) -> Any:
        if isinstance(leaf, np.integer):
            return int(leaf)  # which may be an axis or an index
        return self.view(leaf) if isinstance(leaf, StandInBase | np.floating | np.bool_) else leaf

    def apply(self, name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function that writes to none of its arguments. `name` finds its lowering."""
        if len(self.builder.operations) > MOST_OPERATIONS:
            raise too_long()
        if "raise" in np.geterr().values():
            raise NotRecordable("it has NumPy raise floating-point errors")
        arguments = map_leaves(self._owned, (args, kwargs))
        operands = [leaf for leaf in leaves(arguments) if isinstance(leaf, StandInBase)]
        for operand in operands:
            if (key := operand._storage.key) is not None and name != "detach":
                if key < 0 and name == "copy":
                    return operand  # Nothing writes to a held array.
                if key < 0 and name in _FOR_ANY_LENGTH:
                    return self.call_whole(function, args, unsized=True, **kwargs)
                self.measured(operand)
        is_known = has_lowering(name, len(args), tuple(kwargs))
        examples = map_leaves(example_of, arguments)
        try:
            if is_known:
                result = function(*examples[0], **examples[1])
            else:
                result = self._call_unknown(function, examples, operands)
        except Exception as error:
            if operands:
                record_error(self, name, function, arguments, error)
            raise
        found = leaves(result)
        bases = [base_of(value, operands) for value in found]
        if name == "getitem" and (row := as_gather(self, arguments, operands, result)) is not None:
            return row
        if name not in _VIEWS_BY_VALUE and found and all(base is not None for base in bases):
            if not is_known:
                result = function(*examples[0], **examples[1])
            if (shared := as_views(self, name, result, bases, operands)) is not None:
                return shared
        if len(found) == 1 and found[0] is result and bases[0] is None:
            content = content_of(self, name, is_known, arguments, examples[0], operands, result)
            if content is not None:
                made = self.stand_in(result, content)
                # Nothing can stand in for True or False: Python tests those by identity.
                return self.read(made) if type(result) is bool and self.may_guard else made
        for base in bases:
            if base is not None:
                base._storage.read_only = "it writes to an array that has a view of another dtype"
        stand_ins = record_callback(
            self, name or function.__qualname__, function, arguments, result
        )
        for stand_in, base in zip(leaves(stand_ins), bases, strict=True):
            if base is not None:
                stand_in._storage.read_only = base._storage.read_only
        return stand_ins

    def call_whole(self, function: Any, args: Any, unsized: bool, **kwargs: Any) -> Any:
        """See `opaque`."""
        if not any(isinstance(leaf, StandInBase) for leaf in leaves(args)):
            return function(*args, **kwargs)
        arguments = map_leaves(self._owned, (args, kwargs))
        examples = map_leaves(example_of, arguments)
        try:
            with self.paused():
                result = function(*examples[0], **examples[1])
        except Exception as error:
            record_error(self, function.__name__, function, arguments, error)
            raise
        if result is examples[0][0]:
            return args[0]
        return record_callback(self, function.__name__, function, arguments, result, True, unsized)

    def _call_unknown(self, function: Any, examples: Any, operands: list[StandInBase]) -> Any:
        """Call code that might write to its arguments, which would go unrecorded."""
        counted = [x._example for x in operands if hasattr(x._example, "_version")]
        versions = [library_of_example(x).version(x) for x in counted]
        args, kwargs = map_leaves(_read_only, examples)
        with self.paused():
            result = function(*args, **kwargs)
        if versions != [library_of_example(x).version(x) for x in counted]:
            raise NotRecordable(
                f"{getattr(function, '__name__', function)} writes to its arguments"
            )
        return result

    def read(self, value: StandInBase) -> Any:
        """The example itself. The program then holds only where it has these values."""
        view, example, builder = self.view(value), value._example, self.builder
        if view.buffer.is_constant or not view.size:
            return example
        values = library_of_example(example).to_host(example) if is_example(example) else example
        if view.dtype == "bool" and view.size == 1:
            builder.guard(view if values else builder.map("logical_not", "bool", view))
            return example
        try:
            builder.guard_values(view, values)
        except Unsupported:
            self.apply("", np.array_equal, value, np.array(values))
        return example

    def write(self, function: Any, target: Any, index: Any, values: Any, add: bool = False) -> None:
        """`function(target, index, values)` assigns at the index, or adds there."""
        target = self.writable(target)
        if 0 in target._geometry.shape:
            return
        index, values = map_leaves(self._owned, (index, values))
        examples = map_leaves(example_of, (target, index, values))
        storage, builder = target._storage, self.builder
        content = storage.content
        try:
            source = map_leaves(self.as_operand, values)
            is_whole = index is ... and not add and target._geometry == storage.root
            if is_whole and isinstance(source, View) and len(source.shape) <= len(content.shape):
                source = builder.settled(builder.cast(source, content.dtype))
                storage.content = source.broadcast_to(content.shape)
            else:
                places = map_leaves(self.as_operand, index)
                window = storage.for_writing(builder, target._geometry)
                dialect = library_of_example(target._example).dialect
                indexing.scatter(builder, window, places, source, dialect, add)
        except Unsupported:
            self.update(function, target, index, values)
            return
        try:
            function(*examples)
        except Exception as error:
            # The operations above are invalid, so the function must not catch this and go on.
            raise NotRecordable(f"a write raised {type(error).__name__}: {error}") from error

    def update(self, function: Callable[..., Any], target: Any, *args: Any, **kwargs: Any) -> None:
        """Any call that writes to its first argument. The executor has it write to a copy."""
        target = self.writable(target)

        def on_a_copy(x: Any, *args: Any, **kwargs: Any) -> Any:
            x = library_of_example(x).copy(x)
            function(x, *args, **kwargs)
            return x

        on_a_copy.__qualname__ = getattr(function, "__name__", "an update")
        self.write(
            operator.setitem, target, ..., self.apply("", on_a_copy, target, *args, **kwargs)
        )

    def writable(self, target: Any) -> Any:
        target = self.measured(self.own(target))
        if target._storage.read_only:
            raise NotRecordable(target._storage.read_only)
        return target

    def call(self, compiled: Any, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """Record a run of other code, which gave these results on the examples."""
        owned = [self.own(operand) for operand in operands]
        views = tuple(map(self.laid_out, owned))
        geometries = list(map(geometry_of, results))
        outputs = tuple(map(view_like, geometries))
        self.builder.operations.append(Operation("call", outputs, views, compiled))
        return list(map(self.stand_in, results, outputs, geometries))

    def program(self, results: Sequence[Any]) -> Program:
        """Finish, with each result laid out as its example, in memory of its own."""
        outputs: list[View] = []
        taken = set(self.inputs)
        for result in map(self.own, results):
            view, (_, shape, strides, dtype) = self.view(result), result._geometry
            buffer, wanted = (
                view.buffer,
                new_view(
                    shape,
                    dtype,
                    strides if all(strides[a] or shape[a] < 2 for a in range(len(shape))) else None,
                ),
            )
            is_whole = view[1:] == wanted[1:] and buffer.size == view.size
            if not is_whole or buffer in taken or buffer.memory is not None:
                self.builder.emit("copy", wanted, view)
                view = wanted
            taken.add(view.buffer)
            outputs.append(view)
        for geometry in self.captured:
            self._check_unchanged(geometry)
        self.captured.clear()
        return without_dead_code(Program(self.inputs, self.builder.operations, outputs))


def too_long() -> ProgramTooLong:
    return ProgramTooLong(
        f"the function makes more than {MOST_OPERATIONS:,} operations, which is too many to "
        "record; put the body of its loop in a function with its own ga.jit, which is recorded once"
    )


def _read_only(example: Any) -> Any:
    if isinstance(example, np.ndarray) and example.size:
        example = example.view()
        example.flags.writeable = False
    return example


def checksum(memory: Any) -> int:
    """Of all the values, or in a very large array of evenly spaced rows."""
    step = memory.nbytes // _CHECKED_BYTES
    return zlib.crc32(np.ascontiguousarray(memory[:: 64 * step + 1] if step else memory).data)
