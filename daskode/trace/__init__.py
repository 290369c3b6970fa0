"""A Python function becomes IR.

``snapshot`` copies the function and all that it reads. ``machine`` runs the copy's bytecode on
symbols, follows both sides of each branch on one, and joins them again. ``library`` says what
NumPy, ``math`` and the built-ins do with symbols.
"""
