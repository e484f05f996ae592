"""froog.fft against PyTorch and NumPy."""

import numpy as np
import pytest
from science_support import assert_close, compare, compare_mapped, draw, on, torch

import froog

ONE = [(None, -1, "backward"), (9, 0, "ortho"), (4, 1, "forward"), (1, 2, "backward")]
MANY = [(None, (0, 1, 2), "backward"), ((3, 8), (2, 0), "ortho"), ((4, 7), (1, 2), "forward")]
NAMES = [
    "fft",
    "ifft",
    "rfft",
    "irfft",
    "hfft",
    "ihfft",
    "fftn",
    "ifftn",
    "rfftn",
    "irfftn",
    "fft2",
    "ifft2",
    "rfft2",
    "irfft2",
]


def transforms(name):
    options = MANY if name[-1] == "n" else [(), *MANY[1:]] if name[-1] == "2" else ONE
    return lambda xp, x: [getattr(xp.fft, name)(x, *each) + 0 for each in options]


def signal(name, *lead):
    return [draw(*lead, 3, 5, 6, complex=not name.startswith(("r", "ih")))]


@pytest.mark.parametrize("name", NAMES)
def test_values_two_derivatives_and_vmap(name):
    compare(transforms(name), signal(name))
    compare_mapped(transforms(name), signal(name, 2))


@pytest.mark.parametrize("name", ["ifft", "rfft", "irfft", "rfftn"])
def test_on_each_device(name, device, mode):
    compare(transforms(name), signal(name), device, mode, order=1, single=True)


@pytest.mark.parametrize("shape", [(40, 48, 33), (3, 210, 256), (1, 1, 70_000)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_batches(shape, dtype, device, mode):
    def run(fft, x):
        spectrum = fft.rfft2(x)
        return spectrum, fft.irfft2(spectrum * (1 + 2j), x.shape[1:]), fft.ifft(spectrum, axis=0)

    x = draw(*shape).astype(dtype)
    found = mode(lambda x: run(froog.fft, x))(*on(device, x))
    assert_close(found, run(np.fft, x.astype(float)), 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "options",
    [
        {"n_fft": 16},
        {"n_fft": 15, "hop_length": 7, "win_length": 10, "normalized": True, "pad_mode": "constant"},
        {"n_fft": 16, "center": False, "onesided": False},
    ],
)
def test_stft(options, device):
    def stft(xp, x, window):
        return (froog.fft.stft if xp is froog else torch.stft)(
            x, window=window, return_complex=True, **options
        )

    arrays = draw(2, 50), draw(options.get("win_length", options["n_fft"]))
    compare(stft, arrays, device, froog.jit, order=1, single=True)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(n):
    for name in "fftfreq", "rfftfreq":
        assert_close(getattr(froog.fft, name)(n, d=0.3), getattr(np.fft, name)(n, 0.3), 1e-6)
    for name in "fftshift", "ifftshift":
        assert_close(getattr(froog.fft, name)(x := draw(n, 3)), getattr(np.fft, name)(x), 0)


def test_empty_batches_and_bad_input():
    assert froog.fft.irfft(froog.fft.rfft(froog.zeros((0, 6)))).shape == (0, 6)
    with pytest.raises(TypeError, match="rfft.*real"):
        froog.fft.rfft([1j])
    with pytest.raises(ValueError, match="irfft.*at least 1"):
        froog.fft.irfft([1])
    with pytest.raises(ValueError, match="fft: norm"):
        froog.fft.fft([1], norm="none")
    with pytest.raises(ValueError, match="stft.*shorter"):
        froog.fft.stft(froog.ones(8), 16, center=False)
