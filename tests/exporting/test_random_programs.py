"""The fuzzer's programs, exported, give in ONNX Runtime what they give on NumPy."""

import os

from export_support import exported
from fuzzing import checks
from fuzzing.generator import generate

import froog

TYPES = frozenset(["float32", "float64", "bool", "int8", "int16", "int32", "int64", "uint8", "uint32"])
SEEDS = range(100 * int(os.environ.get("FROOG_SOAK", "1")))


def test_random_programs(tmp_path):
    def in_onnx_runtime(function):
        def call(arguments):
            run = exported(lambda *given: function([list(given)]), arguments[0], tmp_path)
            return [run(*(x.numpy().copy() for x in arguments[0]))]

        return call

    problems, compared = {}, 0
    for seed in SEEDS:
        program = generate(seed, TYPES)
        if "P.sigmoid" in str(program):
            continue  # ONNX Runtime's is good to 1e-7 of 1, not of its result; the table's test covers it
        if all(line.name for line in program.lines):  # a file changes no tensor
            try:
                (found,) = checks.results([program], wrapper=in_onnx_runtime)
                problems[seed], compared = checks.disagreement(program, found, "onnx"), compared + 1
            except froog.TraceError as error:
                assert "call of Python" in str(error) or "lacks for" in str(error)
    assert not {seed: problem for seed, problem in problems.items() if problem}
    assert compared > len(SEEDS) / 5
