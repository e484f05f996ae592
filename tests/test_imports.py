"""The floors of docs/architecture.md: imports point down, so each part can be read without those above."""

import ast
import subprocess
import sys
from pathlib import Path

import froog

PACKAGE = Path(__file__).parents[1] / "src" / "froog"
FLOORS = [  # from the bottom up
    "support",
    "core functions",  # Tensor's methods tie these two together
    "composites routines random",
    "transforms",
    "compiler",
    "backends",
    "jitting",
    "nn optim linalg fft distributions formats",
    "models trees data distributed onnx exporting pytorch",
    "cli",
    "tensor dispatch ops utils gradient gradcheck gpu",  # public paths, most of them from froog 0.5
    "__init__ __main__",
]
FLOOR = {part: number for number, parts in enumerate(FLOORS) for part in parts.split()}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(path):
    """Our modules that a file names, even inside a function or for types alone.

    Not `froog` itself: applications are written on the public interface, whose names load on first use.
    """
    found = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in FILES else node.module for name in names}
    return found & FILES.keys() - {"froog", module_name(path)}


IMPORTS = {name: imports(path) for name, path in FILES.items()}


def part(name):
    return [*name.split("."), "__init__"][1]


def reached_from(name):
    found, waiting = set(), [name]
    while waiting:
        new = IMPORTS[waiting.pop()] - found
        found |= new
        waiting += new
    return found


def test_imports_point_down():
    upward = [(a, b) for a in IMPORTS for b in IMPORTS[a] if FLOOR[part(b)] > FLOOR[part(a)]]
    assert not upward


def test_the_only_circle_is_that_of_tensor_and_its_methods():
    in_circles = {name for name in IMPORTS if name in reached_from(name)}
    assert not {name for name in in_circles if part(name) not in ("core", "functions")}
    assert all("froog.core.tensor" in reached_from(name) for name in in_circles)


def test_few_modules_are_loose():
    assert len(list(PACKAGE.glob("*.py"))) <= 10


def test_the_compiler_knows_no_tensor():
    for name in IMPORTS:
        if part(name) == "compiler":
            assert not {x for x in IMPORTS[name] if x == "froog.core.tensor" or part(x) == "functions"}, name


def test_a_backward_pass_stays_in_the_core_and_the_functions():
    x, entered = froog.Tensor([1.0, 2.0]), set()
    before = sys.getprofile()
    sys.setprofile(lambda frame, event, _: entered.add(Path(frame.f_code.co_filename)))
    try:
        (x * x).sum().backward()
    finally:
        sys.setprofile(before)
    home = Path(froog.__file__).parent
    folders = {path.relative_to(home).parts[0] for path in entered if path.is_relative_to(home)}
    assert folders == {"core", "functions"}


def test_importing_froog_loads_the_lowest_floors_alone():
    code = "import sys, froog; print(*(name for name in sys.modules if name.startswith('froog.')))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    above = {name for name in loaded.split() if FLOOR[part(name)] > FLOOR["random"]}
    assert above == {
        "froog.tensor",
        "froog.jitting",
        "froog.jitting.jitted",
    }  # the last is only the decorator
