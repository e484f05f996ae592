"""`froog.jit`. The compiler behind it loads at the first call."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from froog.core.dispatch import Mode, context

if TYPE_CHECKING:
    from froog.jitting.calls import Programs

Result = TypeVar("Result")


class Jitted(Generic[Result]):
    """A function that runs as one compiled program. Made by `froog.jit`.

    >>> double = froog.jit(lambda x: x * 2)
    >>> isinstance(double, froog.jitting.Jitted)
    True
    """

    def __init__(self, function: Callable[..., Result], frozen: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._frozen = function, frozen

    @functools.cached_property
    def _programs(self) -> Programs:
        from froog.jitting.calls import Programs

        return Programs(self._function, self._frozen)

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        if type(context.mode) is not Mode:  # inside a transform or another jit
            return self._function(*args, **kwargs)
        return self._programs.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return Jitted, (self._function, self._frozen)  # a copy compiles its own programs

    def explain(self, *args: Any, **kwargs: Any) -> None:
        """Print each kernel with its time, its rate, and the line that it came from.

        This shows the program for the given arguments, or else that of the last call. No weight changes.
        """
        from froog.jitting.arguments import Arguments
        from froog.jitting.explain import explain

        programs = self._programs
        with programs.shared.lock:
            if programs.last and not args and not kwargs:
                print(explain(programs.last, None))
            elif not (programs.is_off or programs.eager_device) and (
                found := programs.find(Arguments(args, kwargs))
            ):
                print(explain(*found))
            else:
                print("No kernels: this function runs eagerly, as all do without a C compiler.")

    def source(self) -> str:
        """The code that was generated for the last call."""
        last = self._programs.last
        return last.compiled.program.source() if last else ""


@overload
def jit(fn: Callable[..., Result], *, frozen: bool = False) -> Jitted[Result]: ...
@overload
def jit(*, frozen: bool = False) -> Callable[[Callable[..., Result]], Jitted[Result]]: ...


def jit(fn: Callable[..., Any] | None = None, *, frozen: bool = False) -> Any:
    """Compile a function or a module: the same results, sooner.

    The first call traces `fn`, with any `backward()` and optimizer step in it; later calls replay that as
    one program. It is traced again when a shape, a dtype or a Python value that it uses changes. With
    `frozen=True` weights count as constants, which is faster for inference; assigning to one is still seen.
    A jitted module is that module, with the same weights and mode, and `backward()` flows through results.
    On the result, `explain()` prints the kernels with their times, and `source()` returns their code.

    >>> double = froog.jit(lambda x: x * 2)
    >>> double(froog.Tensor([1, 2])).tolist()
    [2.0, 4.0]
    """
    if fn is None:
        return functools.partial(jit, frozen=frozen)
    if not callable(fn):
        raise TypeError(f"jit: expected a function or a module, not {type(fn).__name__}")
    if hasattr(type(fn), "_members"):  # an `nn.Module`
        from froog.jitting.modules import jitted_module

        return jitted_module(fn, Jitted(fn, frozen))
    return Jitted(fn, frozen)
