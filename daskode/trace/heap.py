"""Mutable objects, when both sides of a branch run on the same ones.

Each object is noted before it changes. A path's *state* is the contents of all noted objects, so
paths can take turns, and two states can be joined element by element.
"""

from __future__ import annotations

import collections
import gc
import math
import types
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .snapshot import cell_state, offset_in, owner, slots_of
from .symbols import NUMBERS, Spoiled, Symbol, Symbolic, Untraceable, choose

State = dict[int, Any]
UNBOUND = object()


class Conflict(Exception):
    """Two values have no common form, so their paths must stay apart."""


class Stream:
    """An iterator that each path reads at its own pace."""

    def __init__(self, heap: Heap, source: Iterator[Any]):
        self.heap, self.source, self.items, self.position = heap, source, list[Any](), 0

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        if self.position == len(self.items):
            self.items.append(next(self.source))
        self.heap.touch(self)
        self.position += 1
        return self.items[self.position - 1]


def objects(values: Any) -> np.ndarray:
    """An array of objects, whose plain numbers keep their NumPy types."""
    array = np.asarray(values)
    if array.dtype == object:
        if isinstance(values, (list, tuple)):  # NumPy leaves an array of no dimensions inside
            for i, element in enumerate(array.flat):
                array.flat[i] = element[()] if isinstance(element, np.ndarray) else element
        return array
    return np.fromiter(array.flat, object, array.size).reshape(array.shape)


class Heap:
    def __init__(self) -> None:
        self.noted: dict[int, Any] = {}
        self.original: State = {}
        self.state: State = {}
        self.changed: set[int] = set()
        # A NumPy array of numbers cannot hold symbols, so one that is written to gets a stand-in.
        self.stand_ins: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.dtypes: dict[int, np.dtype[Any]] = {}
        # Joining two arrays makes a third; a later change to one would not reach the others.
        self.twins: dict[int, list[Any]] = collections.defaultdict(list)

    def lift(self, value: Any) -> Any:
        """An array's stand-in, if it has one."""
        if type(value) is not np.ndarray or value.dtype == object or not self.stand_ins:
            return value
        base, flat = self.stand_ins.get(id(owner(value)), (None, None))
        if base is None or flat is None:
            return value
        if value.dtype != base.dtype:
            raise Untraceable("an array is written to, and also viewed as another type")
        strides = [stride // base.itemsize * flat.itemsize for stride in value.strides]
        return as_strided(flat[offset_in(value, base) // base.itemsize :], value.shape, strides)

    def writable(self, array: np.ndarray) -> np.ndarray:
        """The array to write to in place of ``array``."""
        base = owner(array)
        if base.dtype != object and id(base) not in self.stand_ins:
            self.spoil_twins(base)
            flat = objects(base.ravel("K")).copy()
            self.stand_ins[id(base)], self.dtypes[id(flat)] = (base, flat), base.dtype
        array = self.lift(array)
        self.touch(owner(array))
        return array

    def touch(self, obj: Any) -> None:
        """Call this before changing an object."""
        self.spoil_twins(obj)
        self._note(obj)

    def _note(self, obj: Any) -> None:
        if id(obj) not in self.noted:
            self.noted[id(obj)], self.original[id(obj)] = obj, _contents(obj)
        self.changed.add(id(obj))

    def spoil_twins(self, obj: Any) -> None:
        for twin in self.twins.pop(id(obj), [None])[1:]:
            if isinstance(twin, list):
                self._note(twin)
                twin[:] = [Spoiled()] * len(twin)
            else:
                self.twins.pop(id(owner(twin)), None)
                self.writable(twin)[...] = Spoiled()

    def save(self) -> State:
        if self.changed:
            self.state = self.state | {key: _contents(self.noted[key]) for key in self.changed}
            self.changed = set()
        return self.state

    def restore(self, state: State) -> None:
        for key in self.changed | self.differences(self.state, state):
            _fill(self.noted[key], state.get(key, self.original[key]))
        self.state, self.changed = state, set()

    def outlives(self, changed: set[int], lasting: Container[int]) -> bool:
        """Whether any of some noted objects is a lasting one, or stands in for one."""
        stand_ins = {id(flat) for key, (_, flat) in self.stand_ins.items() if key in lasting}
        return any(key in lasting or key in stand_ins for key in changed)

    def growing(self, earlier: State, lasting: Container[int]) -> list[list[Any]]:
        """The lasting lists that have become longer since an earlier state."""
        lists = [obj for key, obj in self.noted.items() if key in lasting and type(obj) is list]
        return [obj for obj in lists if len(obj) > len(earlier.get(id(obj), obj))]

    @staticmethod
    def differences(a: State, b: State) -> set[int]:
        return set() if a is b else {key for key in a.keys() | b if a.get(key) is not b.get(key)}


class Join:
    """Joins the values of two paths; ``first`` tells the first path from the second."""

    def __init__(self, heap: Heap, first: Symbol, states: tuple[State, State]):
        self.heap, self.first, self.states = heap, first, states
        self.made: dict[tuple[int, int], tuple[Any, Any, Any]] = {}

    def value(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if isinstance(a, NUMBERS) and isinstance(b, NUMBERS):
            return choose(self.first, a, b)
        if a is UNBOUND or b is UNBOUND:  # to read it on the other path would be an error
            known = b if a is UNBOUND else a
            if not isinstance(known, NUMBERS):
                return known
            return self.value(*[math.nan if x is UNBOUND else x for x in (a, b)])
        if (id(a), id(b)) in self.made:
            return self.made[id(a), id(b)][0]
        if type(a) is type(b) and isinstance(a, tuple):
            return tuple.__new__(type(a), self.sequence(a, b))
        if type(a) is type(b) and isinstance(a, (str, range, slice, types.MethodType)) and a == b:
            return a
        if type(a) is not type(b) or type(a) not in (list, np.ndarray):
            raise Conflict
        left, right = self.seen_by(0, a), self.seen_by(1, b)
        if isinstance(a, list):
            joined: Any = self.sequence(left, right)
        else:
            joined = self.contents(left, right)
        self.made[id(a), id(b)] = joined, a, b
        return joined

    def seen_by(self, path: int, obj: Any) -> Any:
        self.heap.restore(self.states[path])
        return obj.copy() if isinstance(obj, list) else objects(self.heap.lift(obj)).copy()

    def sequence(self, a: Any, b: Any) -> list[Any]:
        if len(a) != len(b):
            raise Conflict
        return [x if x is y else self.value(x, y) for x, y in zip(a, b, strict=True)]

    def contents(self, a: Any, b: Any) -> Any:
        if isinstance(a, dict):
            return {key: self.value(a.get(key, UNBOUND), b.get(key, UNBOUND)) for key in a | b}
        if isinstance(a, np.ndarray) and a.shape == b.shape:
            elements = [
                x if isinstance(x, Spoiled) else y if isinstance(y, Spoiled) else self.value(x, y)
                for x, y in zip(a.flat, b.flat, strict=True)
            ]
            return np.fromiter(elements, object, a.size).reshape(a.shape)
        if isinstance(a, tuple):
            spoiled = [x for x in (a, b) if x and isinstance(x[0], Spoiled)]
            return spoiled[0] if spoiled else tuple(self.sequence(a, b))
        if isinstance(a, np.ndarray) or a != b:
            raise Conflict
        return a

    def state(self, matters: Callable[[Any], bool]) -> State:
        """The joined state. Objects that conflict but do not matter keep the second path's."""
        heap, (a, b) = self.heap, self.states
        joined = dict(b)
        for key in heap.differences(a, b):
            obj = heap.noted[key]
            left, right = (state[key] if key in state else heap.original[key] for state in (a, b))
            try:
                if type(obj) is dict and "__name__" not in obj and left.keys() != right.keys():
                    raise Conflict
                joined[key] = self.contents(left, right)
            except Conflict:
                if matters(obj):
                    raise
        return joined

    def commit(self) -> None:
        """Call this if the join is used."""
        for joined, *sources in self.made.values():
            for source in sources:
                for one, other in ((joined, source), (source, joined)):
                    key = one if isinstance(one, list) else owner(self.heap.lift(one))
                    twins = self.heap.twins[id(key)]
                    twins += [other] if twins else [key, other]  # the first keeps the id in use


def reachable(roots: Iterable[Any]) -> set[int]:
    """The ids of the objects that a path could still come to."""
    seen: set[int] = set()
    stack = list(roots)
    while stack:
        obj = stack.pop()
        if id(obj) in seen or isinstance(obj, (Symbolic, Heap, type, types.ModuleType)):
            continue
        seen.add(id(obj))
        if isinstance(obj, types.FunctionType):
            stack += getattr(obj, "bytecode", obj).__closure__ or ()
        else:
            stack += gc.get_referents(obj)
    return seen


def _contents(obj: Any) -> Any:
    if isinstance(obj, Stream):
        return obj.position
    if isinstance(obj, (list, collections.deque)):
        return tuple(obj)
    if isinstance(obj, (dict, set, np.ndarray)):
        return dict(obj) if isinstance(obj, dict) else obj.copy()
    if isinstance(obj, types.CellType):
        return cell_state(obj)
    return slots_of(obj)


def _fill(obj: Any, contents: Any) -> None:
    if isinstance(obj, Stream):
        obj.position = contents
    elif isinstance(obj, np.ndarray):
        obj[...] = contents
    elif isinstance(obj, (list, collections.deque)):
        obj.clear()
        obj.extend(contents)
    elif isinstance(obj, (dict, set)):
        obj.clear()
        obj.update(contents)
    else:
        base: Any = type if isinstance(obj, type) else object
        now = _contents(obj)
        for name in now.keys() - contents.keys():
            base.__delattr__(obj, name)
        for name, value in contents.items():
            if now.get(name, UNBOUND) is not value:
                base.__setattr__(obj, name, value)
