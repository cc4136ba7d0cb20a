"""Logistic regression on scikit-learn's breast cancer data, with and without bounds.

One Array API function serves NumPy and torch. The features are left in their own units, which
differ by five powers of ten, and `minimize` finds the gradient itself.
"""

import argparse

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import gradarray as ga


@ga.jit
def loss(params, features, signs):
    """The summed log loss with a ridge penalty: scikit-learn's objective for C = 1."""
    xp = ga.array_namespace(params["weights"], features)
    margins = signs * (features @ params["weights"] + params["intercept"])
    penalty = xp.sum(params["weights"] ** 2) / 2
    return xp.sum(xp.logaddexp(xp.zeros_like(signs), -margins)) + penalty


def fit(features, labels, lower=None):
    xp = ga.array_namespace(features)
    start = {"weights": xp.zeros_like(features[0, :]), "intercept": 0.0}
    return ga.minimize(loss, start, (features, 2 * labels - 1), lower=lower)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["numpy", "torch"], default="numpy")
    convert = np.asarray
    if parser.parse_args(argv).backend == "torch":
        import torch

        convert = torch.asarray

    features, benign = load_breast_cancer(return_X_y=True)
    malignant = 1.0 - benign
    fits = {
        "unbounded": fit(convert(features), convert(malignant)),
        "weights >= 0": fit(convert(features), convert(malignant), lower={"weights": 0.0}),
    }
    for name, result in fits.items():
        weights, intercept = np.asarray(result.x["weights"]), float(result.x["intercept"])
        accuracy = np.mean((features @ weights + intercept > 0) == malignant)
        print(
            f"{name}: {result.reason.name} after {result.nfev} evaluations, loss {result.fun:.6f}, "
            f"{np.count_nonzero(weights)} nonzero weights, training accuracy {accuracy:.1%}"
        )

    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(features, malignant)
    gap = np.abs(np.asarray(fits["unbounded"].x["weights"]) - peer.coef_[0]).max()
    print(f"largest difference from scikit-learn's coefficients: {gap:.1e}")
    return fits, gap


if __name__ == "__main__":
    main()
