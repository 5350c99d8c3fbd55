"""Where a few clusters hold most of what the rows say, and what that does to a clustered interval.

The fit bends towards such clusters and hides their errors, and what is left is estimated from only a few scores.
Both follow from the features alone. A cluster's leverage in a direction is its share of the whole Gram matrix there.
"""

from typing import NamedTuple

import numpy as np

from streamridge.kernels.columns import Floats, Integers

LEAST_COVERAGE = 0.91
"""An estimate gets no clustered error if its 95% interval is expected to cover less often."""

_HARMLESS_LEVERAGE = 0.02
_HARMLESS_UNEVENNESS = 1.5  # times an even share
_SINGULAR = 1e-10  # of each feature's sum of squares


class Dominance(NamedTuple):
    """The directions in which some cluster has a high leverage. There are at most 50 for each feature."""

    root: Floats
    """(1 + p, 1 + p): rows whose cross-products are the whole Gram matrix."""
    directions: Floats
    """(any, 1 + p): each cluster's rows have the cross-products of its own Gram matrix, in those directions."""
    leverages: Floats
    owners: Integers
    """Each direction's cluster, in rising order."""

    @classmethod
    def of(cls, grams: Floats) -> "Dominance":
        """From each cluster's cross-products of (1, x - centre)."""
        from scipy.linalg import eigh  # slow to import
        from scipy.linalg.lapack import dpotrf

        whole, harmless = grams.sum(axis=0), max(_HARMLESS_LEVERAGE, _HARMLESS_UNEVENNESS / len(grams))
        sizes = np.sqrt(np.abs(whole.diagonal()))
        scales = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        whole = whole * scales * scales[:, None] + _SINGULAR * np.eye(len(whole))
        total_leverages = np.tensordot(grams, np.linalg.inv(whole) * scales * scales[:, None])
        directions, leverages, owners = [np.empty((0, len(whole)))], list[float](), list[int]()
        for cluster in np.flatnonzero(total_leverages > harmless).tolist():
            own = grams[cluster] * scales * scales[:, None]
            _, is_indefinite = dpotrf(harmless * whole - own)  # far quicker than looking for eigenvalues in vain
            if is_indefinite:
                values, vectors = eigh(own, whole, subset_by_value=(harmless, np.inf))
                directions.append((whole @ vectors * np.sqrt(values)).T * sizes)
                leverages += values.clip(max=1).tolist()
                owners += [cluster] * len(values)
        root = np.linalg.cholesky(whole).T * sizes
        return cls(root, np.vstack(directions), np.array(leverages, float), np.array(owners, np.int64))

    @property
    def forms(self) -> Floats:
        """What `is_misjudged` takes the products with. There are none if no cluster dominates."""
        return np.vstack([self.root, self.directions]) if len(self.directions) else self.directions

    def is_misjudged(self, products: Floats, clusters: int) -> np.ndarray:
        """For some estimates, given the products of each one's response to the scores with the `forms`.

        The sandwich is taken to have the mean that independent errors would give it, and Satterthwaite's spread.
        """
        from scipy.special import stdtr, stdtrit  # slow to import

        if not len(self.directions):
            return np.zeros(len(products), bool)
        by_root, by_direction = np.split(products**2, [len(self.root)], axis=1)
        variances = by_root.sum(axis=1, keepdims=True)
        shares = by_direction / np.where(variances > 0, variances, 1)
        even = (1 - shares.sum(axis=1)).clip(min=0) / clusters * (1 - 1 / clusters)
        firsts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        dominant = np.add.reduceat(shares * (1 - self.leverages), firsts, axis=1) + even[:, None]
        others = clusters - len(firsts)
        seen, squares = dominant.sum(axis=1) + others * even, np.sum(dominant**2, axis=1) + others * even**2
        degrees = np.maximum(seen**2 / np.where(squares > 0, squares, 1) - 1, 1)
        reach = stdtrit(clusters - 1, 0.975) * np.sqrt(seen * clusters / (clusters - 1))
        misjudged: np.ndarray = 1 - 2 * stdtr(degrees, -reach) < LEAST_COVERAGE
        return misjudged
