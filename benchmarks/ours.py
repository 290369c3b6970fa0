"""daskode's side: `dk.solve` from inputs to a Dataset, and `dk.Solver` for kernel time."""

from .measure import Ladder, clock

devices = set()  # Those that results have named.
_first_calls = {}


def problem_of(model):
    import daskode as dk

    events = []
    if (i := model.falling) is not None:
        traits = {"terminal": not model.action, "direction": -1, "keep": 0}
        events.append(dk.Event(lambda t, y: y[i], model.action, **traits))
    return dk.ODEProblem(model.fun, (0, model.t_end), list(model.y0), events=events)


def first_call(case, method):
    """Seconds of this process's first such `dk.solve`. "auto" may find its kernels compiled."""
    return _first_calls[case, method]


def ladder(case, method, form="auto"):
    import daskode as dk

    model, problem = case.model, problem_of(case.model)

    def options(tolerance):
        steps = {"dt": case.dt} if case.dt else {"rtol": tolerance, "atol": tolerance * model.floor}
        return dict(
            steps, method=method, dtype=case.dtype, device=case.device, form=form, threads=1
        )

    def bind(tolerance, values):
        chosen = options(tolerance)

        def call():
            result = dk.solve(problem, dk.grid(**{model.swept: values}), **chosen)
            devices.add(str(result.attrs["devices"]))
            return result["y"].values

        if (case, method) not in _first_calls:
            _first_calls[case, method] = clock(call)
        return call

    def bind_kernel(tolerance, values):
        solver = dk.Solver(problem, [model.swept], **options(tolerance))
        if case.device != "cuda":
            inputs = {model.swept: values.astype(case.dtype)}
            return lambda: solver(**inputs)["y"]

        import cupy

        inputs = {model.swept: cupy.asarray(values, case.dtype)}

        def call():
            states = solver(**inputs)["y"]
            cupy.cuda.Device().synchronize()
            return states

        return call

    return Ladder(method, bind, tolerances=case.tolerances, bind_kernel=bind_kernel)
