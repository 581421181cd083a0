"""The textbook's hand-derived formulas, in NumPy. Everything else is judged against these.

A design here has its column of ones. For softmax, class 0 is the reference and has no parameters.
"""

import numpy as np
from scipy import special


def moments(model, eta):
    """The mean a′(η) and the variance a″(η)."""
    if model == "linear":
        return eta, np.ones_like(eta)
    if model == "logistic":
        return special.expit(eta), special.expit(eta) * special.expit(-eta)
    if model == "poisson":
        return np.exp(eta), np.exp(eta)
    h = special.softmax(np.pad(eta, ((0, 0), (1, 0))), axis=1)[:, 1:]
    return h, h[:, :, None] * (np.eye(h.shape[1]) - h[:, None, :])


def gradient(model, design, y, theta, offset=0.0):
    """−Xᵀ(y − h)/n."""
    target = np.eye(theta.shape[1] + 1)[y.astype(int), 1:] if model == "softmax" else y
    return -design.T @ (target - moments(model, design @ theta + offset)[0]) / len(y)


def hessian(model, design, theta, offset=0.0):
    """XᵀWX/n, for the flattened θ."""
    variance = moments(model, design @ theta + offset)[1]
    if model != "softmax":
        return design.T * variance @ design / len(design)
    blocks = np.array([[design.T * w @ design for w in row] for row in variance.transpose(1, 2, 0)])
    return blocks.transpose(2, 0, 3, 1).reshape(theta.size, theta.size) / len(design)


def newton(model, design, y, shape):
    theta = np.zeros(shape)
    for _ in range(100):
        step = np.linalg.solve(hessian(model, design, theta), gradient(model, design, y, theta).ravel())
        theta -= step.reshape(shape)
        if np.abs(step).max() < 1e-12:
            return theta
    raise RuntimeError("The reference Newton loop did not converge.")


def gradient_descent(model, design, y, shape, rate, steps):
    theta = np.zeros(shape)
    for _ in range(steps):
        theta -= rate * gradient(model, design, y, theta)
    return theta


def standard_errors(model, design, theta):
    return np.sqrt(np.diag(np.linalg.inv(hessian(model, design, theta))) / len(design)).reshape(theta.shape)


def distance(model, X, y, theta, block=20_000):
    """How far θ is from the optimum, in standard errors: the largest entry of one Newton step."""
    total, curvature = 0.0, 0.0
    for first in range(0, len(y), block):
        rows = slice(first, first + block)
        design = np.c_[np.ones(len(y[rows])), X[rows]].astype(float)
        total += gradient(model, design, y[rows], theta).ravel() * len(design)
        curvature += hessian(model, design, theta) * len(design)
    covariance = np.linalg.inv(curvature)
    return float(np.abs(covariance @ total / np.sqrt(np.diag(covariance))).max())


def path_violation(model, X, y, alphas, params):
    """The worst violation of the optimality conditions along a path (A, 1 + p), as a share of the strength."""
    residuals = y - moments(model, params[:, :1] + params[:, 1:] @ X.T)[0]
    scores, signs = residuals @ X / len(y) / alphas[:, None], np.sign(params[:, 1:])
    slopes = np.where(signs == 0, np.maximum(np.abs(scores) - 1, 0), np.abs(scores - signs))
    return float(max(slopes.max(), np.abs(residuals.mean(1) / alphas).max()))
