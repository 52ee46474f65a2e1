"""Functions that NumPy itself writes as array code. Their own source is traced, with all its keywords and errors."""

import functools
import operator
from types import FunctionType
from typing import Any

import numpy as np

from plait.tracer.dispatch import CREATORS, IMPLEMENTATIONS, ON_COMPLEX, holds_symbolic, name_of, not_yet
from plait.tracer.rewrite import rewritten, with_code
from plait.tracer.source import package_of
from plait.tracer.state import current

_NAMES = """
    atleast_1d atleast_2d atleast_3d expand_dims moveaxis rollaxis flip fliplr flipud rot90 resize
    stack hstack vstack dstack column_stack unstack split array_split hsplit vsplit dsplit
    tril triu meshgrid ix_ tril_indices_from triu_indices_from diag_indices_from
    outer kron cross diff gradient trapezoid polyval sinc angle select
    isclose isposinf isneginf nan_to_num nansum nanprod nancumsum nancumprod cumulative_sum cumulative_prod cov corrcoef
    linalg.norm linalg.vector_norm linalg.matrix_norm linalg.matrix_power linalg.multi_dot
    linalg.matmul linalg.outer linalg.cross linalg.tensordot linalg.vecdot linalg.diagonal
"""
_CREATORS = "tri indices fromfunction"


class _Hooks:
    def call(self, function: Any) -> Any:
        """As for the user's code, but NumPy's private helpers are traced too."""
        if package_of(function) != "numpy":
            return current().calls.convert(function)
        return functools.partial(_call, function)


_HOOKS = _Hooks()


def _call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    keywords = {name: value for name, value in keywords.items() if value is not np._NoValue}
    if type(function) is not FunctionType or function in IMPLEMENTATIONS:
        return current().calls.convert(function)(*args, **keywords)
    is_rewritten = any(constant is _HOOKS for constant in function.__code__.co_consts)
    traced = not is_rewritten and holds_symbolic([*args, *keywords.values()])
    return (_rewritten(function) if traced else function)(*args, **keywords)


@functools.cache
def _rewritten(function: Any) -> FunctionType:
    source = getattr(function, "_implementation", function)
    if (code := rewritten(source.__code__, source.__code__.co_filename, _HOOKS, False)) is None:
        raise not_yet(f"Without NumPy's source files, {name_of(function)}")
    return with_code(source, code, source.__defaults__, source.__kwdefaults__)


def _borrow(function: Any) -> None:
    ON_COMPLEX[function] = IMPLEMENTATIONS[function] = lambda *args, **keywords: _rewritten(function)(*args, **keywords)


for _name in [*_NAMES.split(), *_CREATORS.split()]:
    _borrow(operator.attrgetter(_name)(np))
_borrow(type(np.r_).__getitem__)
CREATORS.update(getattr(np, name) for name in _CREATORS.split())
