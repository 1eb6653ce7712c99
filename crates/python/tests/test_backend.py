"""ONNX's own node tests, under its own runner. A model that tilegraph refuses is skipped."""

import re
import unittest
import warnings
from typing import Any

import onnx.backend.test
import tilegraph
import tilegraph.backend

KNOWN = "|".join(
    [
        # They hold one draw of NumPy's random numbers.
        "bernoulli|training_dropout",
        # They cast floats that are out of range, which is undefined. Releases of ONNX disagree.
        "FLOAT(16)?_to_U?INT4",
        # Near zero they allow less error than rounding in `float32` gives.
        "dft_inverse|averagepool_3d_dilations_large|small_log_probability|sce_small_loss",
        # It has four spatial dimensions, which a run refuses.
        "maxunpool_export_4d",
    ]
)


class Skipping:
    """The backend, with its refusals as skips."""

    supports_device = staticmethod(tilegraph.backend.supports_device)

    @staticmethod
    def prepare(model: Any, device: str, **_: object) -> tilegraph.backend.PreparedModel:
        """Loads the model, or skips its test."""
        try:
            return tilegraph.backend.prepare(model, device)
        except tilegraph.UnsupportedError as error:
            raise unittest.SkipTest(str(error)) from None


def test_node_tests() -> None:
    with warnings.catch_warnings(action="ignore"):
        cases = onnx.backend.test.BackendTest(Skipping, __name__).test_cases
        result = unittest.TestResult()
        unittest.defaultTestLoader.loadTestsFromTestCase(cases["OnnxBackendNodeModelTest"]).run(
            result
        )
    failed = {test.id().rsplit(".", 1)[1]: trace for test, trace in result.errors + result.failures}
    assert not {name: trace for name, trace in failed.items() if not re.search(KNOWN, name)}
    assert result.testsRun - len(result.skipped) - len(failed) >= 1809
