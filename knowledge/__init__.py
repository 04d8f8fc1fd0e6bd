"""Starter strategies, shipped as data."""
