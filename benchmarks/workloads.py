"""The workloads, with each peer's best tuning and the speed-ups that daskode aims for.

The tunings won on a Zen 3 core (AVX2). Where several are listed, each run takes the fastest.
"""

from . import clusters, gradients, models, stochastic
from .alone import CompilerReport, Overheads, Shuffle, Watch
from .harness import Comparison, Row
from .sizes import Delivery, Sizes
from .wide import interfaces, survey
from .wide.models import MODELS

EXPLICIT = ("tsit5", "vern7", "vern9")
STIFF = ("rodas5p", "rodas4")
NUMBA = {"numba": [{}]}
HEYOKA = [{"batch": 4}, {"batch": 8}, {"batch": 16}]
DOPRI8 = [{"method": "Dopri8", "batch": 512}]
GPU_MEMBERS = 2**23
# For about half a second of work on the models that are dearer than the others.
MEMBERS = dict.fromkeys(["oregonator", "repressilator", "kuramoto"], 2**14)
MEMBERS |= {"rate-network": 2**12, "brusselator": 2**11}
ADAPTIVE_PEERS = {
    "numba": [{}],
    "heyoka": HEYOKA,
    "diffrax": DOPRI8,
    "torchdiffeq": [{"method": "dopri8", "batch": 2**14}],
    "scipy": [{"method": "LSODA"}],
}


def fixed_lorenz(dtype, targets):
    targets = targets | {"numba lanes": None}
    peers = {
        "numba": [{}],
        "numba lanes": [{"layout": "lanes"}],
        "diffrax": [{"batch": 4096}],
        "torchdiffeq": [{"method": "rk4", "batch": 2**14}],  # It has no Tsit5.
    }
    return Comparison(
        f"Lorenz, Tsit5, `dt=0.001`, {dtype}",
        models.LORENZ,
        2**16,
        ("tsit5",),
        {peer: peers[peer] for peer in targets},
        [Row(targets)],
        dtype,
        dt=0.001,
    )


def gpu_lorenz(title, methods, row, dt=None):
    """No GPU has chosen among these tunings, so each run does."""
    peers = {
        "cuda": [{"block": block} for block in (64, 128, 256)],
        "cubie": [{"method": m} for m in (("tsit5",) if dt else ("tsit5", "vern7", "dop853"))],
        "diffrax": [
            {"method": method, "batch": batch}
            for method in (("Tsit5",) if dt else ("Tsit5", "Dopri8"))
            for batch in (2**18, 2**21)
        ],
        "torchdiffeq": [
            {"method": method, "batch": GPU_MEMBERS, "fused": fused}
            for method in (("rk4",) if dt else ("dopri5", "dopri8"))
            for fused in (False, True)
        ],
    }
    return Comparison(
        title, models.LORENZ, GPU_MEMBERS, methods, peers, [row], "float32", dt, gpu=True
    )


def nonstiff(title, model, members, numba_target, **peers):
    rows = [Row({"numba": numba_target, "heyoka": 2, "diffrax": 2}, error=1e-6)]
    peers = {"numba": [{}], "heyoka": HEYOKA[:2], "diffrax": DOPRI8} | peers
    return Comparison(title, model, members, EXPLICIT, peers, rows)


def stiff(
    title, model, members, target, matrix="nalgebra_dense", digits=range(3, 10), diffrax=True
):
    fast = {"numbalsoda": [{}], "pydiffsol": [{"matrix": matrix}]}
    slow = {"diffrax": [{"method": "Kvaerno5", "layout": "array", "batch": 128}]} if diffrax else {}
    rows = [
        Row(dict.fromkeys(fast | slow, target), tolerance=1e-6),
        Row(dict.fromkeys(fast), tolerance=1e-6, methods=("auto",)),
    ]
    curve = tuple(10.0**-k for k in digits)
    return Comparison(
        title, model, members, STIFF, fast | slow, rows, curve=curve, unplotted=tuple(slow)
    )


def beside_the_best(model):
    n, members = len(model.y0), MEMBERS.get(model.name, 2**16)
    if model.stiff:
        matrix = "faer_sparse" if n > 50 else "nalgebra_dense"
        peers = {"numbalsoda": [{}], "pydiffsol": [{"matrix": matrix}]}
        rows = [Row(dict.fromkeys(peers, 2), tolerance=1e-6)]
        return Comparison(model.name, model, members, STIFF, peers, rows)
    peers = {"numba": [{}], "heyoka": HEYOKA}
    if n > 10:
        peers = {"diffrax": [{"batch": 64, "layout": "array"}]}
    if 10 < n < 100:  # They would take minutes to compile a dense matrix.
        peers |= {"numba": [{"layout": "arrays"}], "heyoka": [{"batch": 8, "compact": n < 50}]}
    rows = [Row(dict.fromkeys(peers, 2), error=1e-6)]
    return Comparison(model.name, model, members, EXPLICIT, peers, rows)


FIXED32 = fixed_lorenz("float32", {"numba": 8, "diffrax": 20, "torchdiffeq": 2})
GPU_FIXED = gpu_lorenz(
    "Lorenz on a GPU, Tsit5, `dt=0.001`",
    ("tsit5",),
    Row({"cuda": None, "cubie": None, "diffrax": 100, "torchdiffeq": 100}, milliseconds=29),
    dt=0.001,
)
GPU_ADAPTIVE = gpu_lorenz(
    "Lorenz on a GPU, adaptive",
    EXPLICIT,
    Row({"cuda": 2, "cubie": 2, "diffrax": 100, "torchdiffeq": 100}, error=1e-5),
)

WORKLOADS = {
    "lorenz-fixed32": FIXED32,
    "lorenz-fixed64": fixed_lorenz("float64", {"numba": 4, "diffrax": 2}),
    "lorenz-adaptive": Comparison(
        "Lorenz, adaptive, tolerance 1e-8",
        models.LORENZ,
        2**17,
        EXPLICIT,
        ADAPTIVE_PEERS | {"torchode": [{"batch": 2**14}]},
        [
            Row(
                {"numba": 6, "heyoka": None, "diffrax": 2}
                | {"torchode": 2, "torchdiffeq": 2, "scipy": None},
                tolerance=1e-8,
            )
        ],
    ),
    "lorenz-heyoka": Comparison(
        "Lorenz, adaptive, beside heyoka",
        models.LORENZ,
        2**17,
        EXPLICIT,
        {"heyoka": HEYOKA},
        [Row({"heyoka": 2}, error=error) for error in (1e-4, 1e-6, 1e-8)]
        + [Row({"heyoka": 1}, tolerance=1e-12)],
        curve=tuple(10.0**-k for k in range(3, 14, 2)),
    ),
    "sizes": Sizes(
        "Lorenz by ensemble size",
        {
            "fixed": FIXED32,
            "adaptive": Comparison(
                "Lorenz, adaptive, error 1e-6, float64",
                models.LORENZ,
                2**15,
                EXPLICIT,
                ADAPTIVE_PEERS,
                [Row(dict.fromkeys(ADAPTIVE_PEERS), error=1e-6)],
            ),
        },
        (3, 6, 9, 12, 15, 18, 20),
    ),
    "hodgkin-huxley": nonstiff("Hodgkin–Huxley", models.HODGKIN_HUXLEY, 2**13, 4),
    "duffing": nonstiff("Forced Duffing", models.DUFFING, 2**15, 4),
    "lorenz96": nonstiff(
        "Lorenz-96, 40 states",
        models.LORENZ96,
        2**13,
        2,
        numba=[{"layout": "arrays"}],
        diffrax=[{"batch": 32, "layout": "array"}],
    ),
    "pleiades": nonstiff(
        "Pleiades",
        models.PLEIADES,
        2**11,
        2,
        numba=[{"layout": "arrays"}],
        diffrax=[{"method": "Dopri8", "batch": 256}],
    ),
    "ball": Comparison(
        "Bouncing ball",
        models.BALL,
        2**18,
        ("bs3", "tsit5"),
        NUMBA,
        [Row({"numba": 3}, error=1e-9)],
    ),
    "descent": Comparison(
        "Descent through a wind table",
        models.DESCENT,
        2**15,
        ("bs3", "tsit5"),
        NUMBA,
        [Row({"numba": 3}, error=error) for error in (1e-3, 1e-5)],
    ),
    "van-der-pol": Shuffle("Van der Pol, μ from 0.1 to 50", models.VAN_DER_POL, 2**14, 1.3),
    "reaction-diffusion": Comparison(
        "Reaction-diffusion, 2,000 states, in the array form",
        models.FISHER_KPP,
        256,
        ("tsit5",),
        {"diffrax": [{"batch": 1, "layout": "array"}]},
        [Row({"diffrax": None}, error=1e-6)],
        form="array",
    ),
    "reaction-diffusion-kernel": Comparison(
        "Reaction-diffusion, 2,000 states, traced",
        models.FISHER_KPP,
        2**13,
        ("tsit5", "vern7"),
        {"diffrax": [{"batch": 1, "layout": "array"}]},
        [Row({"diffrax": None}, error=1e-6)],
    ),
    "rober": stiff("ROBER, to t = 1e5", models.ROBER, 2**14, 15),
    "hires": stiff("HIRES", models.HIRES, 2**13, 15),
    "pollu": stiff("POLLU", models.POLLU, 2**13, 15),
    "network": stiff(
        "Stiff reaction network, 100 states",
        models.NETWORK,
        2**8,
        2,
        "faer_sparse",
        digits=(3, 5, 7),
        diffrax=False,  # Its Jacobian is dense.
    ),
    "linear-sde": stochastic.Paths(
        "Linear SDE",
        stochastic.LINEAR,
        2**17,
        {"numba": (3, 2**15, {}), "diffrax": (10, 2**12, {"batch": 1024})},
    ),
    "network-sde": stochastic.Paths(
        "Reaction-network SDE",
        stochastic.NETWORK,
        2,
        {"numba": (3, 1, {}), "diffrax": (10, 1, {"batch": 768})},
    ),
    "moments": stochastic.Moments("Moments of many paths"),
    "gradient-3": gradients.Gradients(
        "Gradient by 3 parameters",
        gradients.LORENZ,
        2**15,
        [(m, "forward", "tuple", 256) for m in ("Tsit5", "Dopri8")],
    ),
    "gradient-50": gradients.Gradients(
        "Gradient by 50 parameters",
        gradients.COMPETITION,
        2**13,
        [(m, "reverse", "tuple", 256) for m in ("Tsit5", "Dopri8")],
    ),
    "auto": Watch(
        "The default method, where no member is stiff",
        {
            models.LORENZ: 2**17,
            models.HODGKIN_HUXLEY: 2**11,
            models.DUFFING: 2**15,
            models.LORENZ96: 2**12,
            models.PLEIADES: 2**10,
        },
        1.1,
    ),
    "wide-peers": survey.BestPeers(
        "Twelve models beside their best peer", [*map(beside_the_best, MODELS)]
    ),
    "wide-features": survey.Features("Each feature on each model"),
    "wide-interfaces": interfaces.Interfaces("Each feature through each interface"),
    "cuda-compiler": CompilerReport("The CUDA kernels, as compiled"),
    "overheads": Overheads("Start-up and small calls"),
    "scaling": clusters.OnCluster("Two workers, and Zarr", clusters.scaling),
    "unlike": clusters.OnCluster("One worker 50 times faster than two others", clusters.unlike),
    "large": clusters.OnCluster("Very large ensembles, on two workers", clusters.large),
    "gpu-fixed": GPU_FIXED,
    "gpu-adaptive": GPU_ADAPTIVE,
    "gpu-sizes": Sizes(
        "Lorenz on a GPU, by ensemble size",
        {"fixed": GPU_FIXED, "adaptive": GPU_ADAPTIVE},
        tuple(range(3, 24, 2)),
        gpu=True,
    ),
    "gpu-delivery": Delivery("Around the kernel on a GPU", 10**8, 1.5),
}
