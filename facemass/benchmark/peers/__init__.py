"""Other ways to do the same work, timed on the same data. Each is given its best case."""

from collections.abc import Callable, Iterator, Sequence

from facemass.benchmark.peers import blas, gimmik, schedules
from facemass.benchmark.peers.gemm import Attempt
from facemass.benchmark.workload import Workload
from facemass.errors import NotApplicable, brief
from facemass.runtime.verify import tolerance

PEERS: dict[str, Callable[[Workload], Iterator[Attempt]]] = {
    "cublas": blas.cublas,
    "gimmik": gimmik.gimmik,
    "numpy": blas.numpy,
    "meshmode": schedules.meshmode,
    "titan_v": schedules.titan_v,
}


def time_peers(
    names: Sequence[str], workload: Workload
) -> tuple[dict[str, float], tuple[str, ...]]:
    """Each peer's best time with a right result, and why the others have none."""
    times: dict[str, float] = {}
    remarks = []
    for name in names:
        try:
            for attempt in PEERS[name](workload):
                if attempt.seconds >= times.get(name, float("inf")):
                    continue
                if attempt.error() <= tolerance(workload.problem):
                    times[name] = attempt.seconds
                else:
                    remarks.append(f"{name}: a wrong result was discarded")
        except ImportError as error:
            remarks.append(f"{name}: {error.name} is not installed")
        except NotApplicable as reason:
            remarks.append(f"{name}: {reason}")
        except Exception as error:  # A peer's failure is no reason to lose the benchmark.
            remarks.append(f"{name}: {brief(error)}")
    return times, tuple(remarks)
