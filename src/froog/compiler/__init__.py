"""The compiler: a graph goes in, and a `Plan` for a back end comes out. `pipeline.py` lists the passes.

Internal: users meet it only as `froog.jit`.
"""
