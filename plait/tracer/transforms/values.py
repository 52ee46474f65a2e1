"""Nested Python values as flat lists of nodes, and back."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import optree

from plait.ir.node import Node
from plait.ir.signature import is_scalar_type
from plait.ir.spec import Spec, is_float
from plait.tracer import core
from plait.tracer.dispatch import Symbolic
from plait.tracer.pairs import Complex, part_dtype
from plait.tracer.scalars import DeviceScalar
from plait.tracer.state import current
from plait.tracer.surface.complex_numbers import lift
from plait.tracer.tracer import Tracer
from plait.tracer.transforms.nodes import Nodes
from plait.tracer.trees import flatten, plain


class Form(NamedTuple):
    """What a leaf is, apart from its contents. A complex array has two nodes, and an object such as None has none."""

    spec: Spec | None
    scalar: bool = False
    weak: bool = False
    """Whether it is a Python number, which takes the dtype of an array that it meets."""
    value: Any = None

    @property
    def parts(self) -> list[Spec]:
        if self.spec is None:
            return []
        return [Spec(self.spec.shape, part_dtype(self.spec.dtype))] * 2 if self.spec.dtype.kind == "c" else [self.spec]

    def build(self, nodes: Iterator[Node]) -> Any:
        """A new value like this one. Its shape is that of the nodes."""
        own = [next(nodes) for _ in self.parts]
        parts = [Tracer.of(node, scalar=self.scalar and not node.shape) for node in own]
        if len(parts) != 1:
            return Complex(*parts) if parts else self.value
        if self.weak and not own[0].shape:
            return DeviceScalar(parts[0], float if is_float(own[0].dtype) else int)
        return parts[0]

    def __str__(self) -> str:
        return repr(self.value) if self.spec is None else str(self.spec)


def is_numeric(leaf: Any) -> bool:
    numbers = Symbolic | np.ndarray | int | float | complex
    return isinstance(leaf, numbers) or is_scalar_type(leaf.__class__) or hasattr(type(leaf), "__plait_type__")


def taken_apart(leaf: Any, dtype: Any = None) -> tuple[Form, list[Node]]:
    """A leaf's form and its nodes. `dtype` is the one that it is converted to."""
    if not is_numeric(leaf):
        return Form(None, value=leaf), []
    if hasattr(type(leaf), "__plait_type__"):
        leaf = current().captures.device_array(leaf)
    weak = dtype is None and leaf.__class__ in (int, float, complex)
    is_complex = isinstance(leaf, complex) or any(
        d is not None and d.kind == "c" for d in (dtype, getattr(leaf, "dtype", None))
    )
    array = lift(leaf, dtype) if is_complex else core.as_tracer(leaf, dtype)
    nodes = [core.as_tracer(part).node for part in getattr(array, "parts", [array])]
    return Form(Spec(array.shape, array.dtype), array.scalar or not isinstance(leaf, np.ndarray), weak), nodes


class Nest(NamedTuple):
    """A nested value, apart from its contents."""

    structure: optree.PyTreeSpec
    forms: tuple[Form, ...]

    @property
    def specs(self) -> list[Spec]:
        return [spec for form in self.forms for spec in form.parts]

    def names(self, path: str) -> list[str]:
        return list(plain(self.structure).names(path))

    def build(self, nodes: Nodes) -> Any:
        source = iter(nodes)
        return self.structure.unflatten([form.build(source) for form in self.forms])

    def per_node(self, values: Any) -> list[Any]:
        """Something that there is for each leaf, for each node."""
        return [value for value, form in zip(values, self.forms, strict=True) for _ in form.parts]

    def strong(self) -> "Nest":
        """The same with NumPy's scalars for Python's, and for 0-d arrays."""
        return self._replace(forms=tuple(form._replace(scalar=True, weak=False) for form in self.forms))

    def leaves_of(self, value: Any, what: str) -> list[Any]:
        """The leaves of a value that must be nested as this one is. The order of a dict's keys is free."""
        try:
            leaves = self.structure.flatten_up_to(value)
        except ValueError:
            leaves = None
        if leaves is None or not all(flatten(leaf)[1].is_leaf() for leaf in leaves):
            wanted, found = (_outline(each) for each in (self.structure, flatten(value)[1]))
            raise TypeError(f"{what} must be nested as {wanted}, but is nested as {found}.")
        return leaves


class _Star:
    def __repr__(self) -> str:
        return "*"


def _outline(structure: optree.PyTreeSpec) -> str:
    return repr(structure.unflatten([_Star()] * structure.num_leaves))


def pack(value: Any) -> tuple[Nest, list[Node]]:
    leaves, structure = flatten(value)
    pairs = list(map(taken_apart, leaves))
    return Nest(structure, tuple(form for form, _ in pairs)), [node for _, nodes in pairs for node in nodes]


def conformed(value: Any, nest: Nest, what: str, advice: str = "") -> list[Node]:
    """The nodes of a value that must have the shapes and dtypes of `nest`. A Python number takes the dtype."""
    nodes = []
    for leaf, form, name in zip(nest.leaves_of(value, what), nest.forms, nest.names(what), strict=True):
        found, parts = taken_apart(leaf)
        if found.weak and form.spec and fits(found, form):
            found, parts = taken_apart(leaf, form.spec.dtype)
        if found.spec != form.spec or (form.spec is None and found.value != form.value):
            raise TypeError(f"{name} must be {form}, but is {found}. {advice}".strip())
        nodes += parts
    return nodes


def fits(weak: Form, other: Form) -> bool:
    """Whether a Python number would take the dtype of `other`."""
    assert weak.spec and other.spec
    return np.result_type(weak.spec.dtype.type().item(), other.spec.dtype) == other.spec.dtype


def joined(nest: Nest, value: Any, what: str) -> Nest:
    """`nest`, in which each Python number has become what `value` has in its place, if it can."""
    found = [taken_apart(leaf)[0] for leaf in nest.leaves_of(value, what)]

    def join(old: Form, new: Form) -> Form:
        return new if old.weak and new.spec and not new.spec.shape and fits(old, new) else old

    return nest._replace(forms=tuple(map(join, nest.forms, found)))


def copied(value: Any) -> Any:
    """A nested value with copies of its arrays."""

    def copy(leaf: Any) -> Any:
        if not is_numeric(leaf) or leaf.__class__ in (bool, int, float, complex):
            return leaf
        form, nodes = taken_apart(leaf)
        return form.build(iter(nodes))

    leaves, structure = flatten(value)
    return structure.unflatten(map(copy, leaves))
