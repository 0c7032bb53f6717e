"""Centring and orthogonalising. Here a vector is a row, with one entry per observation."""

import numpy as np
from numpy.typing import NDArray

from stream_app.engine.columns import Floats

REDUNDANT_SHARE = 1e-12
"""A vector with less than this share of its variance outside a basis lies within it."""
ROUNDING = 4 * float(np.finfo(np.float64).eps)
"""Values that differ by less than this share of their size differ only by rounding."""


def constant_vector(length: int) -> Floats:
    """Give the basis of the intercept alone."""
    return np.full((1, length), max(length, 1) ** -0.5)


def standardised(vectors: Floats) -> Floats:
    """Centre each vector and scale it to length 1. One that is constant becomes zero."""
    low, high = vectors.min(axis=1, keepdims=True), vectors.max(axis=1, keepdims=True)
    spread = high - low
    spread[spread <= ROUNDING * np.abs(high)] = np.inf
    # Shifting by one of the values is exact, and scaling keeps tiny squares from underflowing.
    scaled: Floats = vectors - low
    scaled /= spread
    scaled -= scaled.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.vecdot(scaled, scaled))
    scaled /= np.where(lengths > 0, lengths, 1)[:, None]
    return scaled


def outside(basis: Floats, vectors: Floats) -> Floats:
    """Take away from the vectors what an orthonormal basis explains."""
    explained: Floats = (vectors @ basis.T) @ basis
    return np.subtract(vectors, explained, out=explained)


def new_directions(basis: Floats, vectors: Floats, kept: float = 0.5) -> Floats:
    """Give orthonormal directions for what standardised vectors add to an orthonormal basis.

    This is block Gram–Schmidt, done twice where the first pass `kept` less than that share.
    """
    for _ in range(2):
        vectors = outside(basis, vectors) if len(basis) else vectors
        shares, axes = np.linalg.eigh(vectors @ vectors.T)
        new = shares > REDUNDANT_SHARE
        vectors = (axes[:, new] / np.sqrt(shares[new])).T @ vectors
        if np.all(shares[new] > kept):
            break
    return vectors


def unit(vectors: Floats) -> Floats:
    """Scale each vector to length 1, with no centring. A zero vector stays so."""
    scaled: Floats = vectors / (np.sqrt(np.vecdot(vectors, vectors))[:, None] + 1e-30)
    return scaled


def orthonormal(vectors: Floats) -> Floats:
    """Give a basis of the vectors' span, which is orthonormal to ten digits or more."""
    return new_directions(vectors[:0], unit(vectors), kept=1e-4)


def column_squares(vectors: NDArray[np.floating]) -> Floats:
    squares: Floats = np.einsum("ij,ij->j", vectors, vectors)
    return squares
