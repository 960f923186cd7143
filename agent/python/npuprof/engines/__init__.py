"""Adapters that record serving engines, which load them through entry points."""
