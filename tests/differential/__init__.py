"""A seeded differential fuzzer for `replan` and `partition`, with the stock ExecuTorch runtime as its oracle.

A case is one exported random model. A step is one ptescope command that rewrites a program, and a chain is a sequence
of steps, each applied to the result of the one before. A scenario is a sequence of method calls on one loaded program.
"Stock" means the unmodified ExecuTorch release, as opposed to the runtime of ptescope.
"""
