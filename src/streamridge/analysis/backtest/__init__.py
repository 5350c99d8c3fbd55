"""Replaying history: each row is predicted from the rows before it, and then learned."""

from streamridge.analysis.backtest.backtest import Backtest, Steps

__all__ = ["Backtest", "Steps"]
