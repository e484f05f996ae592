"""The compiler. Internal: users meet it only as `froog.jit`.

trace -> simplify -> layout -> fuse -> memory, after which a back end renders and runs the `Plan`.
"""
