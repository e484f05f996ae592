"""A quick selection of ONNX's node tests. `python tests/onnx_conformance.py` runs them all."""

import onnx_conformance as conformance
import pytest

import froog

SLOW_TO_MAKE = ("maxpool", "lppool")


@pytest.fixture(scope="module")
def cases():
    return [case for case in conformance.cases(SLOW_TO_MAKE) if not conformance.is_random(case)]


def test_most_pass_and_none_is_wrong(cases):
    chosen = [case for case in cases if conformance.has_our_types(case)][::3]
    outcomes = conformance.tally(chosen)
    assert not outcomes["wrong"]
    assert len(outcomes["passed"]) > 0.96 * len(chosen) > 400


def test_sequences_and_optional_values_run_and_other_types_are_refused(cases):
    outcomes = conformance.tally([case for case in cases if not conformance.has_our_types(case)])
    assert not outcomes["wrong"] and "test_sequence_insert_at_back" in outcomes["passed"]
    assert "the type string" in outcomes["refused"]["test_string_concat"]


def test_control_flow_under_jit(cases):
    names = "test_if", "test_scan9_sum", "test_lstm_defaults", "test_gru_defaults"
    assert set(conformance.tally([x for x in cases if x.name in names], froog.jit)["passed"]) == set(names)
