"""Whether an optimizer has used a tensor's gradient. Optimizers leave this on a tensor, as its observer."""

from typing import Any, NamedTuple

from froog.support import callers

_warned = False


class Use(NamedTuple):
    passes: int | None  # the count of backward passes when a step used the gradient; None if none has

    def gradient_arrives(self, tensor: Any, accumulate: bool) -> bool:
        """Whether to add the new gradient to the old one, which is never so once a step has used that."""
        if self.passes is None and not accumulate and tensor._grad is not None:
            warn_of_lost_gradient()
        return accumulate and self.passes is None

    def gradient_set(self, tensor: Any) -> None:
        tensor._observer = UNUSED


UNUSED = Use(None)


def used_at(tensor: Any) -> int | None:
    return None if tensor._observer is None else tensor._observer.passes


def stored(attributes: dict[str, Any]) -> dict[str, Any]:
    """A tensor's attributes as a pickle of format 1 holds them."""
    use = attributes.pop("_observer", None)
    return attributes if use is None else attributes | {"_optimized": True, "_stepped": use.passes}


def restored(attributes: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `stored`."""
    kept = {name: value for name, value in attributes.items() if name not in ("_optimized", "_stepped")}
    return kept | {"_observer": Use(attributes.get("_stepped"))} if attributes.get("_optimized") else kept


def warn_of_lost_gradient() -> None:
    global _warned
    if not _warned:
        _warned = True
        callers.warn(
            "backward() replaced a gradient that no optimizer step had used. To add gradients up, call "
            "backward(accumulate=True); to drop them on purpose, call the optimizer's zero_grad() first."
        )
