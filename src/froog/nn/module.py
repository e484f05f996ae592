"""Modules: objects that hold parameters, buffers and other modules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from froog.core import devices, dtypes
from froog.core.dispatch import context
from froog.core.tensor import Tensor
from froog.functions import spellings
from froog.functions.hooks import Handle
from froog.jitting.watched import Watched
from froog.nn import _hooks, _loading

__all__ = ["Module", "Parameter"]

M = TypeVar("M", bound="Module")


class Parameter(Tensor):
    """A tensor of any shape that a module trains. A float64 NumPy array stays float64.

    >>> nn.Parameter([1.0, 2.0]).requires_grad
    True
    """

    _is_parameter = True

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad=requires_grad)


class Module(Watched):
    """The base of layers and models. Assign parameters and modules to attributes, and write `forward`.

    >>> class Twice(nn.Module):
    ...     def __init__(self):
    ...         self.layer = nn.Linear(3, 3)
    ...     def forward(self, x):
    ...         return self.layer(self.layer(x))
    >>> list(Twice().state_dict())
    ['layer.weight', 'layer.bias']
    """

    training = True
    _buffer_names: Mapping[str, bool] = {}  # whether each is saved; replaced, never changed in place
    _hooks: tuple[_hooks.Hook, ...] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        """Each of froog's own layers takes `device=` and `dtype=`."""
        super().__init_subclass__(**options)
        if cls.__module__.startswith("froog.nn.") and "__init__" in vars(cls):
            cls.__init__ = _taking_device_and_dtype(cls.__init__)  # type: ignore[method-assign]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's output. Subclasses write this; callers call the module itself."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method; write one to call it")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        context.mode.touch(self, "attributes")
        return _hooks.call(self, args, kwargs) if self._hooks else self.forward(*args, **kwargs)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a tensor that moves with the module, and is saved if `persistent`, but is not trained."""
        self._buffer_names = {**self._buffer_names, name: persistent}
        setattr(self, name, None if tensor is None else Tensor(tensor, requires_grad=False))

    def register_parameter(self, name: str, parameter: Parameter | None) -> None:
        """The same as assigning `parameter` to the attribute `name`."""
        setattr(self, name, parameter)

    def add_module(self, name: str, module: Module) -> None:
        """The same as assigning `module` to the attribute `name`."""
        setattr(self, name, module)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Call `hook(module, args)` before each `forward`. It may return other arguments.

        With `with_kwargs`, it is `hook(module, args, kwargs)`, and may return both.
        """
        return _hooks.register(self, _hooks.BEFORE, hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Call `hook(module, args, output)` after each `forward`. It may return another output.

        With `with_kwargs`, it is `hook(module, args, kwargs, output)`. The result has `remove()`.
        """
        return _hooks.register(self, _hooks.AFTER, hook, prepend, with_kwargs)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Handle:
        """Call `hook(module, grad_output)` with a tuple of the outputs' gradients. It may return others."""
        return _hooks.register(self, _hooks.BEFORE_BACKWARD, hook, prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Handle:
        """Call `hook(module, grad_input, grad_output)` with the gradients of the arguments and the outputs.

        Both are tuples, with None where there is no gradient. It may return another `grad_input`.
        """
        return _hooks.register(self, _hooks.AFTER_BACKWARD, hook, prepend)

    # Walking the tree

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Attributes by name, looking into lists, tuples and dicts."""
        for name, value in list(vars(self).items()):
            yield from _flattened(name, value)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that this one holds directly, with their names."""
        return _unique((name, value) for name, value in self._members() if isinstance(value, Module))

    def children(self) -> Iterator[Module]:
        """The modules that this one holds directly."""
        return (child for _, child in self.named_children())

    def _tree(self, path: str = "", above: tuple[Module, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Every module under each of its names. A reference back to an owner is not followed."""
        yield path, self
        above = (*above, self)
        for name, value in self._members():
            if isinstance(value, Module) and not any(value is owner for owner in above):
                yield from value._tree(_joined(path, name), above)

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module and all below it, once each, with dotted names."""
        return _unique(self._tree())

    def modules(self) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def _own_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return ((name, value) for name, value in self._members() if isinstance(value, Parameter))

    def _own_buffers(self, saved_only: bool = False) -> Iterator[tuple[str, Tensor]]:
        for name, saved in self._buffer_names.items():
            if isinstance(value := getattr(self, name, None), Tensor) and (saved or not saved_only):
                yield name, value

    def _collect(self, own: Callable[[Module], Any], recurse: bool = True) -> Iterator[tuple[str, Any]]:
        for path, module in self._tree() if recurse else [("", self)]:
            yield from ((_joined(path, name), tensor) for name, tensor in own(module))

    def named_parameters(self, *, recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its dotted name."""
        return _unique(self._collect(Module._own_parameters, recurse))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, *, recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, with its dotted name."""
        return _unique(self._collect(Module._own_buffers, recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self: M, function: Callable[[Module], Any]) -> M:
        """Call `function` on every module, children before their owners."""
        for module in self._bottom_up(set()):
            function(module)
        return self

    def _bottom_up(self, seen: set[int]) -> Iterator[Module]:
        if id(self) not in seen:
            seen.add(id(self))
            for child in self.children():
                yield from child._bottom_up(seen)
            yield self

    # State

    def _saved(self) -> dict[str, Tensor]:
        return dict(self._collect(lambda module: [*module._own_parameters(), *module._own_buffers(True)]))

    def state_dict(self) -> dict[str, Tensor]:
        """The present values of parameters and buffers, by name. Later training does not change them."""
        return {name: tensor.detach() for name, tensor in self._saved().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> _loading.Unmatched:
        """Take values from tensors, NumPy arrays or PyTorch tensors, keeping dtypes and devices.

        One ValueError lists every missing, unexpected and misshapen key, and then nothing has changed.
        With `strict=False`, missing and unexpected keys are returned instead.
        """
        return _loading.load(type(self).__name__, self._saved(), state_dict, strict)

    def train(self: M, mode: bool = True) -> M:
        """Put this module and all below it in training mode, which dropout and batch norm obey."""
        self.training = bool(mode)
        for child in self.children():
            # A reference back to an owner, which has switched already, must not be followed.
            if child.training != self.training or not any(module is self for module in child.modules()):
                child.train(mode)
        return self

    def eval(self: M) -> M:
        """Put this module and all below it in inference mode."""
        return self.train(False)

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Freeze the parameters, or let them train again."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        Watched._edits[0] += 1
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the parameters' gradients, or make them zeros."""
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else parameter._filled(0)

    @spellings.hinted
    def to(self: M, device: Any = None, dtype: Any = None) -> M:
        """Move to a device, a float dtype or both, in place: optimizers made earlier keep working."""
        if device is not None and (not isinstance(device, str) or "float" in device):
            device, dtype = None, device
        device = None if device is None else devices.resolve(device)
        dtype = None if dtype is None else dtypes.as_dtype(dtype)
        if dtype is not None and not dtypes.is_float(dtype):
            raise TypeError(f"to: a module's dtype must be a float type, not {dtype}")

        def moved(x: Tensor) -> Tensor:
            x, converts = x.detach(), dtype is not None and dtypes.is_float(x.dtype)
            wanted = dtypes.complex_of(dtype) if dtypes.is_complex(x.dtype) else dtype
            return (x.astype(wanted) if converts else x).to(device or x.device)

        for tensor in [*self.parameters(), *self.buffers()]:
            tensor._set(moved(tensor))
            if tensor._grad is not None:
                tensor._grad = moved(tensor._grad)
        Watched._edits[0] += 1
        return self

    # Printing

    def extra_repr(self) -> str:
        """The settings to print: by default, the constructor's arguments that differ from their defaults."""
        shown = []
        for name, argument in list(inspect.signature(type(self).__init__).parameters.items())[1:]:
            value = vars(self).get(name, argument.default)
            value = value is not None if name == "bias" and name in vars(self) else value
            if isinstance(value, (int, float, str, tuple)) and not _is_default(value, argument.default):
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def _lines(self, above: tuple[Module, ...]) -> list[str]:
        above = (*above, self)
        count = sum(parameter.size for parameter in self.parameters())
        note = f"  # {count:,} parameter{'s' * (count != 1)}" if count else ""
        head = f"{type(self).__name__}({self.extra_repr()}"
        body = []
        for name, child in self._members():
            if isinstance(child, Module) and not any(child is owner for owner in above):
                first, *rest = child._lines(above)
                body += [f"  ({name}): {first}", *(f"  {line}" for line in rest)]
        return [head + note, *body, ")"] if body else [f"{head}){note}"]

    def __repr__(self) -> str:
        return "\n".join(self._lines(()))


spellings.explain_absent(Module, "model")


def _taking_device_and_dtype(build: Callable[..., None]) -> Callable[..., None]:
    if "dtype" in build.__code__.co_varnames[: build.__code__.co_argcount]:
        return build

    @functools.wraps(build)
    def __init__(
        self: Module, *args: Any, device: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        build(self, *args, **kwargs)
        if device is not None or dtype is not None:
            Module.to(self, device, dtype)

    return __init__


def _is_default(value: Any, default: Any) -> bool:
    return value == default or isinstance(value, tuple) and all(v == default for v in value)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (list, tuple, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, (Module, Parameter, list, tuple, dict)):
                yield from _flattened(f"{name}.{key}", item)
    else:
        yield name, value


def _unique(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value
