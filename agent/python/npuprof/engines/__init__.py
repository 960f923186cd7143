"""Adapters that record serving engines, which load them through entry points.

The adapters share hooks (tables of what to wrap), process (who this process is), windows (the
engine's own start and stop) and asgi (its HTTP server). An adapter is a module here with a HOOKS
table, which scripts/check-hooks compares with any release of the engine.
"""
