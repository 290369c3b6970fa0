"""The vector operations that a step is written in, unrolled or as loops."""

from .vectors import Algebra, Looped, Register, Unrolled, Vector

__all__ = ["Algebra", "Looped", "Register", "Unrolled", "Vector"]
