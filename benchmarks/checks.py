"""That contenders give the same results. Checking also warms up the JVM and the workers."""

from pathlib import Path

import numpy as np

from benchmarks.contenders import Contender
from benchmarks.workloads import Workload

MOST_ROWS_CHECKED = 4000


def sampled_results(contender: Contender, data: Path, workload: Workload) -> np.ndarray:
    """Every row is scored, and some from all over are brought back."""
    with contender.configured():
        scored = contender.score(str(data))
        scored = scored.select("id", workload.numbers(scored).alias("y")).localCheckpoint()
    rows = scored.where(scored.id % (workload.rows // MOST_ROWS_CHECKED + 1) == 0).collect()
    return np.array([row.y for row in sorted(rows)])


def compare(contender: Contender, results: np.ndarray, expected: np.ndarray) -> None:
    if contender.is_exact:
        np.testing.assert_allclose(results, expected, rtol=1e-4, atol=1e-5)
        return
    norms = np.linalg.norm(results, axis=1) * np.linalg.norm(expected, axis=1)
    cosines = (results * expected).sum(axis=1) / norms
    print(f"  {contender.name}: cosine {cosines.mean():.4f}, at worst {cosines.min():.4f}")
