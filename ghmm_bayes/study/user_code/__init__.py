"""Serializing the user's methods, metrics and generator for worker processes, and fingerprinting them.

A study makes two guarantees about user code. A worker runs the code as it is in the user's process, including module
state that differs from the files on disk. And a stored result row is reused only if that code is unchanged. Both follow
from pickling each function by value with everything that it refers to, and hashing the same objects.

- `serialization` is the entry point: it holds the pickle and the fingerprint of each user function in a design.
- `modules` distinguishes user modules, which are pickled by value, from libraries, which a worker imports.
- `pickling` writes the pickles, and `reconstructors` holds the functions that they call when they are loaded.
- `unpickling` loads and calls a function in a worker, and detects dependencies that its pickle does not contain.
- `fingerprint` computes the hashes.
"""
