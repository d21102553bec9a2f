"""A small family of waves whose value says where and when it was taken."""

import numpy as np

X = np.linspace(0, 1.75, 8)
Y = np.linspace(-1, 1, 5)
T = np.array([0.0, 0.25, 0.5])
MU = np.array([1.5, 2.5])
PARAMS = np.array([(t, mu) for mu in MU for t in T])


def wave(params, x=X, y=None):
    t, mu = params[:, :1], params[:, 1:2] if params.shape[1] > 1 else 1.0
    line = np.sin(x - mu * t) + mu
    return line if y is None else line[:, :, None] * (2 + y)


U = wave(PARAMS)
U2 = wave(PARAMS, X, Y)
CUBE = U.reshape(len(MU), len(T), len(X))


def assert_wave(data, count=6, axes=(X,), rtol=1e-12):
    """Each snapshot belongs to its parameters, in whatever order they come."""
    assert (len(data.params), data.u.dtype) == (count, np.float64)
    for found, axis in zip(data.axes, axes, strict=True):
        np.testing.assert_allclose(found, axis, atol=1e-15)
    np.testing.assert_allclose(data.u[:, 0], wave(data.params, *data.axes), rtol=rtol)
