"""Find the problem in a user's Python file, and tell which of its lines is at fault."""

from __future__ import annotations

import contextlib
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

from ..problem.ode import ODEProblem
from .reporting import BAD_INPUT, fail


def locate(model: str) -> tuple[Path, str]:
    """The file and the problem's name, from FILE.py or FILE.py:NAME."""
    path, _, name = model.rpartition(":")
    path, name = (path, name) if path and name.isidentifier() else (model, "problem")
    if not (file := Path(path).expanduser().absolute()).is_file():
        raise ValueError(f"there is no file {path}")
    return file, name


def load(file: Path, name: str) -> ODEProblem:
    """Run the file as Python would import it, with its neighbours in reach."""
    module = types.ModuleType(file.stem if file.stem not in sys.modules else "daskode_model")
    module.__file__, sys.modules[module.__name__] = str(file), module
    sys.path.insert(0, str(file.parent))
    arguments, sys.argv = sys.argv, [str(file)]
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except SystemExit:
        raise ValueError(
            f"{file.name} exits. Put that part under if __name__ == '__main__'"
        ) from None
    finally:
        sys.argv = arguments
    if isinstance(problem := vars(module).get(name), ODEProblem):
        return problem
    others = [key for key, value in vars(module).items() if isinstance(value, ODEProblem)]
    hint = (
        f"Did you mean {file.name}:{others[0]}?"
        if others
        else "Add a line such as problem = dk.ODEProblem(...), outside any function or `if`"
    )
    raise ValueError(f"{file.name} defines no problem named {name!r}. {hint}")


@contextlib.contextmanager
def blaming(file: str) -> Iterator[None]:
    """Tells the line of a user's file at which an error arose."""
    try:
        yield
    except Exception as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename == file]
        # One in a branch that only the tracer took has its place in a note.
        noted = any(file in note for note in getattr(error, "__notes__", ()))
        if not (frames or noted or isinstance(error, SyntaxError)):
            raise
        where = f"{file}, line {frames[-1].lineno}: {frames[-1].line}\n" if frames else ""
        fail(where + "".join(traceback.format_exception_only(error)).strip(), BAD_INPUT)
