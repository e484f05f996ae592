"""Python's side of `froog.jit`: what a function reads and changes, and whether its program still holds.

A call enters at `jitted.py`, and `calls.py` picks a `Replay` for it or makes a `Trace`. During a trace,
`capture.py` follows the tensors, and `survey.py` the places that the running code can reach. From those,
`state.py` works out what each call must check (`guards.py`), fetch (`tape.py`) and store (`recipe.py`).
"""

from froog.jitting.jitted import Jitted as Jitted  # stored pickles name it here
from froog.jitting.jitted import jit as jit
