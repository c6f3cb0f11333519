"""The NumPy front end: it runs a Python function on stand-ins for its arrays, and records what they do.

source.py      traces one call: arguments in, results out
array.py       the stand-ins; storage.py and views.py give them NumPy's views and writes
calls.py       what a call of NumPy on them does; functions/ has each function, on immutable values
selection.py   x[mask]; selection_calls.py has the functions that take one
control.py     pl.cond and the loops; escapes.py has pl.constant and pl.callback
hooks.py       what NumPy's dispatch cannot see, caught in a copy of the function's bytecode (bytecode.py)
watch.py       the guards on what the function read from outside
"""
