"""Prices, worst-case bounds, caps and periods. No I/O happens here; money is nanodollars."""
