"""`vmap`: running code for one example on arrays that hold many.

A `Batched` array shows the shape of one example, and holds an array with leading batch axes. It is
one more `Library`, beneath every tape and above the stand-ins of `jit`. So derivative rules run on
it unchanged, and each of its operations is one operation on the whole batch.
"""
