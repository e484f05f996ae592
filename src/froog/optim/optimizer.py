"""What all optimizers share: parameter groups, state, and the numbers that change from step to step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from froog.core import autograd, dtypes
from froog.core import primitives as P
from froog.core.dispatch import Mode, TraceError, context, using
from froog.core.tensor import Tensor, constant, produced
from froog.jitting.watched import Watched
from froog.optim import _loading
from froog.support import ledger, saved

_FORMAT = 1


def at_run_time(effect: Callable[[], Any]) -> None:
    """Call `effect` now or, under `jit`, at each call of the program."""

    def make() -> float:
        effect()
        return 0.0

    context.mode.produce(make, (), dtypes.float32, "cpu")


def has_fresh_gradient(parameter: Tensor) -> bool:
    """False if there is none, or if it was used and a later `backward` has missed this parameter."""
    return parameter.grad is not None and ledger.used_at(parameter) in (None, autograd.passes[0])


def mark_used(parameters: Iterable[Tensor]) -> None:
    """Note that a step has used the fresh gradients among these."""
    for parameter in filter(has_fresh_gradient, parameters):
        parameter._observer = ledger.Use(autograd.passes[0])


class Group(dict[str, Any]):
    """Parameters with their settings. `jit` reads "lr" at each call, and traces again for the others."""

    _lr_is_input = False  # a step written by hand reads the rate while it is traced

    @property
    def _inputs(self) -> tuple[str, ...]:
        """The settings that `jit` need not guard."""
        return ("lr",) if self._lr_is_input else ()

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "lr" or not self._lr_is_input:
            super().__setitem__(key, value)
            Watched._edits[0] += 1
        elif type(context.mode) is Mode:
            super().__setitem__(key, float(value))
        else:
            # A float argument of a jitted function has a new value at each call.
            rate = value.compute if hasattr(value, "_as_tensor") else float(value).__float__
            at_run_time(lambda: dict.__setitem__(self, key, float(rate())))

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value


class Optimizer(Watched):
    """The base of optimizers. A subclass writes `step`, which updates `self.params` of any shape.

    `params` holds tensors, or dicts with "params" and the settings in which they differ from `defaults`.

    >>> class Sign(optim.Optimizer):
    ...     def step(self):
    ...         for p in self.params:
    ...             p -= froog.sign(p.grad)
    >>> w = froog.Tensor([5.0])
    >>> (w * w).backward()
    >>> Sign([w]).step()
    >>> w.tolist()
    [4.0]
    """

    def __init__(self, params: Iterable[Any], defaults: Mapping[str, Any] | None = None) -> None:
        name = type(self).__name__
        if isinstance(params, (Tensor, Mapping)) or hasattr(params, "named_parameters"):
            raise TypeError(f"{name}: expected a list of tensors or of groups, such as model.parameters()")
        self.defaults = dict(defaults or {})
        self.params: list[Tensor] = []
        self.param_groups: list[Group] = []
        params = list(params)
        if not params:
            raise ValueError(f"{name}: got no parameters; was their iterator used up already?")
        for group in params if isinstance(params[0], Mapping) else [{"params": params}]:
            self.add_param_group(group)

    def __init_subclass__(cls) -> None:
        # A step written by hand needs the same bookkeeping as ours.
        if (written := vars(cls).get("step")) is None or cls.__module__ == __name__:
            return

        @functools.wraps(written)
        def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            result = written(self, *args, **kwargs)
            mark_used(getattr(self, "params", ()))
            return result

        cls.step = step  # type: ignore[method-assign]

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters: a dict with "params", and any settings of their own."""
        name, given = type(self).__name__, param_group["params"]
        members = list({id(p): p for p in ([given] if isinstance(given, Tensor) else given)}.values())
        known = {id(parameter) for parameter in self.params}
        for parameter in members:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{name}: can only train tensors, not {type(parameter).__name__}")
            if id(parameter) in known:
                raise ValueError(f"{name}: a parameter of shape {parameter.shape} is in two groups")
        group = Group({**self.defaults, **param_group, "params": members})
        self._check(group)
        for parameter in members:
            parameter._observer = parameter._observer or ledger.UNUSED
        self.param_groups.append(group)
        self.params = self.params + members

    def _check(self, group: Group) -> None:
        """Raise if the group's settings or parameters are unfit."""

    def step(self) -> Any:
        """Update the parameters from their gradients."""
        raise NotImplementedError(f"{type(self).__name__} has no step method; write one")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. Only needed to drop some on purpose: `backward` replaces them."""
        for parameter in self.params:
            parameter.grad = None if set_to_none or parameter.grad is None else parameter._filled(0)


class Rule(Optimizer):
    """An optimizer whose learning rate and step counts are run-time inputs of a jitted step."""

    _unguarded = ("_steps", "_state")  # run-time inputs, and tensors that are never replaced

    def __init__(self, params: Iterable[Any], defaults: Mapping[str, Any]) -> None:
        self._steps: list[int] = []
        self._state: list[dict[str, Tensor]] = []
        super().__init__(params, {**defaults, "lr": float(defaults["lr"])})

    # What a rule defines

    def _slots(self, group: Group) -> tuple[str, ...]:
        """The names of the tensors that are kept for each parameter."""
        raise NotImplementedError

    def _factors(self, group: Group, lr: float, step: int) -> tuple[float, ...]:
        """The numbers of an update that change from step to step, which is counted from 1."""
        raise NotImplementedError

    def _update(self, group: Group, *tensors: Tensor) -> Any:
        """The new parameter and state, from the parameter, its gradient, its factors and its state."""
        raise NotImplementedError

    # What all rules share

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "lr":  # not an edit: nothing is traced again for it
            for group in self.param_groups:
                group["lr"] = value
        elif name in vars(self).get("defaults", ()):
            for group in self.param_groups:
                group[name] = value
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        """Settings such as `lr` read from the first group, and are written to all."""
        if name not in vars(self).get("defaults", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        if name == "lr" and type(context.mode) is not Mode:
            raise TraceError(
                "lr: a jitted function would keep today's rate; read it outside, or use a schedule"
            )
        return self.param_groups[0][name]

    def _check(self, group: Group) -> None:
        for key in self.defaults:
            if isinstance(group[key], (int, float)) and not group[key] >= 0:
                raise ValueError(f"{type(self).__name__}: {key} must be at least 0, not {group[key]}")

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        group._lr_is_input = True
        self._steps = self._steps + [0] * len(group["params"])
        for _ in group["params"]:
            self._state.append({})
            if self.params[len(self._state) - 1].requires_grad:
                self._state_of(len(self._state) - 1, group)

    def _state_of(self, index: int, group: Group) -> list[Tensor]:
        """A parameter's state, made or moved to suit it. That of 16-bit parameters is float32."""
        parameter, state, slots = self.params[index], self._state[index], self._slots(group)
        dtype, device = _wide_type(parameter), parameter.device
        for slot in slots:
            if slot not in state or state[slot].dtype != dtype or state[slot].device != device:
                with using(mode=Mode(), recording=False):
                    old = (
                        state[slot]
                        if slot in state
                        else constant(np.zeros(parameter.shape, dtype), dtype, device)
                    )
                    state.setdefault(slot, old)._set(old.astype(dtype).to(device))
        return [state[slot] for slot in slots]

    def _groups(self) -> list[Group]:
        """Each parameter's group."""
        return [group for group in self.param_groups for _ in group["params"]]

    def _advance(self, indices: list[int]) -> Callable[[], list[float]]:
        """A function that counts a step of these parameters, and returns the factors of one after another.

        It runs at each jitted call, where NumPy would take longer to start than Python does to finish.
        """
        numbers = [number for number, group in enumerate(self.param_groups) for _ in group["params"]]
        traced = [Group(group) for group in self.param_groups]

        def advance() -> list[float]:
            steps, last = self._steps.copy(), None
            table: list[float] = []
            for index in indices:
                steps[index] += 1
                if (numbers[index], steps[index]) != last:  # neighbours nearly always agree
                    number, step = last = numbers[index], steps[index]
                    factors = self._factors(traced[number], float(self.param_groups[number]["lr"]), step)
                table += factors
            self._steps[:] = steps
            return table

        return advance

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, which stays in place. Returns `closure()`, if given."""
        loss = None if closure is None else closure()
        batches: dict[tuple[dtypes.DType, str], list[int]] = {}
        groups = self._groups()
        states = {i: self._state_of(i, groups[i]) for i, p in enumerate(self.params) if has_fresh_gradient(p)}
        context.mode.touch(self, "attributes")
        for index in states:
            batches.setdefault((_wide_type(self.params[index]), self.params[index].device), []).append(index)
        count = len(self._factors(self.param_groups[0], lr=0.0, step=1))
        with using(recording=False, autocast=None):
            for (dtype, device), indices in batches.items():
                table = produced(
                    self._advance(indices), (len(indices) * count,), dtypes.real_of(dtype), device
                )
                for place, index in enumerate(indices):
                    parameter, factors = self.params[index], P.slice_axis(table, 0, place * count, count)
                    gradient: Any = parameter.grad
                    value, gradient = parameter.astype(dtype), gradient.astype(dtype)
                    value, *state = self._update_parts(
                        groups[index], value, gradient, factors, *states[index]
                    )
                    parameter._set(value.astype(parameter.dtype))
                    for old, new in zip(states[index], state):
                        old._set(new)
                    parameter._observer = ledger.Use(autograd.passes[0])
        return loss

    def _update_parts(
        self, group: Group, value: Tensor, gradient: Tensor, factors: Tensor, *state: Tensor
    ) -> Any:
        """`_update`, for which a complex parameter is two real ones."""
        if not dtypes.is_complex(value.dtype):
            return self._update(group, value, gradient, factors, *state)
        real, imag = (
            self._update(group, part(value), part(gradient), factors, *map(part, state))
            for part in (Tensor.real, Tensor.imag)
        )
        return [*map(P.from_parts, real, imag)]

    def state_dict(self) -> dict[str, Any]:
        """The settings, step counts and state as they are now, ready for `froog.save`."""
        entries = {}
        for index, group in enumerate(self._groups()):
            step = self._steps[index]
            # By today's settings, which may want other tensors than those of the last step.
            tensors = self._state_of(index, group) if step or self._state[index] else []
            copies = {slot: x.detach() for slot, x in zip(self._slots(group), tensors)}
            entries[str(index)] = {"step": step, **copies}
        numbers = iter(range(len(self.params)))
        groups = [
            {**group, "params": [next(numbers) for _ in group["params"]]} for group in self.param_groups
        ]
        return {"format": _FORMAT, "state": entries, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`, or from that of PyTorch's twin. A failure changes nothing."""
        with saved.refused_as(f"{type(self).__name__}.load_state_dict"):
            if isinstance(state_dict, Mapping) and "format" in state_dict:
                saved.check_version(state_dict, "format", _FORMAT)
            entries = _loading.entries_in(state_dict, [len(group["params"]) for group in self.param_groups])
            decouples = getattr(self, "_decoupled", False)
            settings = [_loading.settings_in(x, self.defaults, decouples) for x in state_dict["param_groups"]]
            merged = [Group({**group, **new}) for group, new in zip(self.param_groups, settings)]
            for group in merged:
                self._check(group)
            slots = [self._slots(group) for group in merged for _ in group["params"]]
            steps, values = [], []
            for index, parameter in enumerate(self.params):
                step, found = _loading.step_and_tensors(entries[index], slots[index], index, parameter)
                steps.append(step)
                values.append(
                    {s: x.astype(_wide_type(parameter)).to(parameter.device) for s, x in found.items()}
                )

        for group, new in zip(self.param_groups, settings):
            group.update(new)
        self._steps[:] = steps
        for state, found in zip(self._state, values):
            for slot, tensor in state.items():  # the same objects, which compiled steps hold on to
                tensor._set(found.pop(slot) if slot in found else tensor._scalar(np.zeros(tensor.shape)))
            state.update(found)


def _wide_type(parameter: Tensor) -> dtypes.DType:
    return dtypes.promote(parameter.dtype, dtypes.float32)
