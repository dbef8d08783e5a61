"""The shared tables: search, split and coalesce, and the pages behind them. All under the lock."""
